"""Finds, among a program's recorded launches, one whose result is wrong, and a control with which a script shows it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.gpu.audit import AUDIT_SECONDS, QUICK_AUDIT_SECONDS, audit_of
from triton_repro.gpu.compare import MANY_WARPS, WRONG_RESULT, Checked, check, check_further
from triton_repro.gpu.controls import ControlTrials, as_switch, in_order_of_use, is_a_stage_switch, switches, working
from triton_repro.gpu.flaws import is_valid_reference
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.wording import format_flaw
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.variation import INTERPRETER, REPEAT
from triton_repro.system.tasks import in_parallel

_SMALL_GRID_SIDE = 4
_FLAWS_SHOWN = 3


@dataclass(frozen=True)
class WrongLaunch:
    suspect: Suspect  # its case has a control
    checked: Sequence[Checked]  # all the launches of the program


def find_wrong(suspects: Sequence[Suspect], runner: GpuRunner) -> WrongLaunch:
    """Return the first launch that is wrong. Raises NoFailure or Inconclusive if there is none."""
    with contextlib.ExitStack() as cleanup:
        files = [cleanup.enter_context(runner.results_file()) for _ in suspects]
        checked = _check_all(suspects, files, runner)
        for each, results in zip(checked, files, strict=True):
            if each.is_wrong and (case := _with_a_control(each, results, runner)):
                return WrongLaunch(replace(each.suspect, case=case), checked)
    if wrong := [each for each in checked if each.is_wrong]:
        raise Inconclusive(
            f"The results of `{wrong[0].suspect.kernel}` differ from the interpreter's, under every way to compile "
            "that was tried.\nWe cannot make a script that shows it: the launch is too large for the interpreter, "
            "rounding takes part, or the interpreter as Triton ships it cannot run the kernel. "
            "Try the program on smaller tensors."
        )
    raise _nothing_wrong(checked)


def _check_all(suspects: Sequence[Suspect], files: Sequence[Path], runner: GpuRunner) -> list[Checked]:
    indexes = range(len(suspects))
    checked = list(in_parallel(lambda at: check(suspects[at], files[at], runner), indexes, runner.processes))
    if any(each.is_wrong for each in checked):
        return checked
    return list(in_parallel(lambda at: check_further(checked[at], files[at], runner), indexes, runner.processes))


def _with_a_control(wrong: Checked, results: Path, runner: GpuRunner) -> KernelCase | None:
    """Give a wrong launch a way to compile that agrees with the interpreter's `results`, or else the interpreter."""
    if wrong.control:
        return with_launch(wrong.case, control=wrong.control)
    case = with_launch(wrong.case, control=REPEAT)
    is_flawed = bool(wrong.audit.flaws)
    controls = switches(case)
    if is_flawed:
        controls.append(MANY_WARPS)
    trials = ControlTrials(case, runner, runner.limits.timeout, results)
    tried = trials.try_each(controls)
    is_settled = any(is_flawed or is_a_stage_switch(control) for control in working(tried))
    if not is_settled:
        tried |= trials.try_further(tried)
    if best_first := in_order_of_use(tried):
        return with_launch(case, control=as_switch(best_first[0]))
    return _small_enough_to_interpret(with_launch(case, control=INTERPRETER), runner)


def _small_enough_to_interpret(case: KernelCase, runner: GpuRunner) -> KernelCase | None:
    """Return the launch with the largest of a few grids that the interpreter can finish, and that is still wrong."""
    whole = launch_of(case).grid
    small = tuple(min(size, _SMALL_GRID_SIDE) for size in whole)
    for grid in dict.fromkeys([whole, small, (1,)]):
        smaller = with_launch(case, grid=grid)
        if _only_the_gpu_differs(smaller, QUICK_AUDIT_SECONDS if grid == whole else AUDIT_SECONDS, runner):
            return smaller
    return None


def _only_the_gpu_differs(case: KernelCase, seconds: float, runner: GpuRunner) -> bool:
    """Return whether an audit and the script's interpreter agree on all results, and the GPU does not."""
    with runner.results_file() as results:
        audit = audit_of(case, WRONG_RESULT, runner, seconds, results=results)
        if not (audit.is_complete and audit.steady and is_valid_reference(audit, case)):
            return False
        return runner.launch(case, against=results).failure is not None and runner.interprets_alike(case, results)


def _nothing_wrong(checked: Sequence[Checked]) -> Exception:
    """Make the error that says what was compared, and what to do next."""
    program_failed = any(each.program_failed for each in checked)
    flaws = _describe_flaws(checked, sure_only=not program_failed)
    facts = "\n".join([*_describe_counts(checked), *flaws])
    if not program_failed and any(each.verdict is Verdict.OK for each in checked):
        advice = "It did no harm here, but you should fix it." if flaws else "There is nothing to reduce."
        return NoFailure(f"{facts}\n{advice}")
    if flaws:
        advice = "There is no difference to reduce. Look at that first."
    elif program_failed:
        advice = (
            "The program still fails, and we do not know why. "
            "Try another release with --triton, or look at what its check expects."
        )
    else:
        advice = "Compare the results with a reference of your own, and exit with an error."
    return Inconclusive(f"{facts}\n{advice}")


def _describe_counts(checked: Sequence[Checked]) -> Iterator[str]:
    launches = "1 kernel launch" if len(checked) == 1 else f"{len(checked)} kernel launches"
    yield f"No wrong result was found in {launches}."
    agreeing = [each for each in checked if each.verdict is Verdict.OK]
    by_the_interpreter = sum(each.by_the_interpreter for each in agreeing)
    if by_the_interpreter:
        yield f"{by_the_interpreter} gave the same result as Triton's interpreter."
    if by_controls := len(agreeing) - by_the_interpreter:
        yield f"{by_controls} gave the same result with other ways to compile. The interpreter could not check it all."
    if unchecked := [each for each in checked if each.verdict is not Verdict.OK]:
        kernels = sorted({f"`{each.suspect.kernel}`" for each in unchecked})
        noun = "kernel" if len(kernels) == 1 else "kernels"
        yield f"{len(unchecked)} could not be checked: {noun} {', '.join(kernels)}."


def _describe_flaws(checked: Sequence[Checked], *, sure_only: bool) -> list[str]:
    """Word the first few distinct flaws, beginning with those that are sure."""
    sure = []
    possible = []
    for each in checked:
        sure += [format_flaw(each.case, flaw) for flaw in each.audit.flaws if flaw.sure]
        possible += [format_flaw(each.case, flaw) for flaw in each.audit.flaws if not flaw.sure]
    shown = sure if sure_only else sure + possible
    return list(dict.fromkeys(shown))[:_FLAWS_SHOWN]
