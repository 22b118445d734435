"""Compares a program's recorded launches with the references, to find one whose result is wrong."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.gpu.audit import audit_of, depends_on_order, has_hints, is_a_witness, place_of, undefined_in
from triton_repro.gpu.controls import (
    STAGE_SWITCHES,
    as_switch,
    guilty_pass,
    optional_passes,
    other_assemblers,
    switches,
    try_each,
    under,
    working,
)
from triton_repro.gpu.diagnose import AUDIT_SECONDS, QUICK_AUDIT_SECONDS, full_audit, in_order_of_use, try_further
from triton_repro.gpu.runner import Audit, Flaw, GpuRunner
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, in_parallel

SAMPLES = 8

_WRONG = Failure(Kind.MISMATCH, STAGE)
_CONTROLS = 5  # for a launch that the interpreter does not clear
_MANY_WARPS = Variation(Place.OPTION, "num_warps", 32)  # each thread has fewer elements, so a false hint may go unused
_FEW = 0.005  # where a float decides something, its last bit can change this share of the elements


@dataclass(frozen=True)
class Checked:
    suspect: Suspect
    audit: Audit
    verdict: Verdict  # SAME: it is wrong. OK: it agrees with a reference, and with all that ran
    control: Variation | None = None  # from which it differs; None if that is the interpreter
    by_the_interpreter: bool = False  # all of its results were compared

    @property
    def case(self) -> KernelCase:
        return kernel_of(self.suspect.case)


def find_wrong(suspects: Sequence[Suspect], runner: GpuRunner) -> tuple[Suspect, list[Checked]]:
    """The first that is wrong, with a control. Raises if there is none."""
    with contextlib.ExitStack() as files:
        jobs = [(suspect, files.enter_context(runner.results_file())) for suspect in suspects]
        checked = list(in_parallel(lambda job: _check(*job, runner), jobs, runner.processes))
        if not any(each.verdict is Verdict.SAME for each in checked):
            again = [(each, job[1]) for each, job in zip(checked, jobs, strict=True)]
            checked = list(in_parallel(lambda job: _check_further(*job, runner), again, runner.processes))
        wrong = [(each, job[1]) for each, job in zip(checked, jobs, strict=True) if each.verdict is Verdict.SAME]
        for each, results in wrong:
            own = each.control and with_launch(each.case, control=each.control)
            if case := own or _with_a_control(each, results, runner):
                return replace(each.suspect, case=case), checked
    if wrong:
        raise Inconclusive(
            f"The results of `{wrong[0][0].suspect.kernel}` differ from the interpreter's, under every way to compile "
            "that was tried.\nWe cannot make a script that shows it: the launch is too large for the interpreter, "
            "rounding takes part, or the interpreter as Triton ships it cannot run the kernel. "
            "Try the program on smaller tensors."
        )
    raise _nothing_wrong(checked)


def told(case: KernelCase, flaw: Flaw) -> str:
    return f"{place_of(case, flaw.line) or f'In `{case.kernel}`'}: {'' if flaw.sure else 'perhaps '}{flaw.text}.\n"


def _check(suspect: Suspect, results: Path, runner: GpuRunner, in_full: bool = False) -> Checked:
    """The interpreter's results stay in `results` if the launch differs from them."""
    case = with_launch(kernel_of(suspect.case), control=REPEAT)
    compiling = Task(runner.compile, case)
    if in_full:
        audit = full_audit(case, _WRONG, runner, (), results)
    else:
        audit = audit_of(case, _WRONG, runner, QUICK_AUDIT_SECONDS, (), results)
    is_compared = is_a_witness(audit, case) and compiling.result().passed
    outcome = runner.launch(case, against=results) if is_compared else Outcome(unknown="no reference")
    if outcome.failure and outcome.failure.kind is Kind.MISMATCH:
        return Checked(suspect, audit, Verdict.SAME)
    results.unlink(missing_ok=True)
    if outcome.passed and audit.is_complete:
        return Checked(suspect, audit, Verdict.OK, by_the_interpreter=True)
    if any(flaw.sure for flaw in audit.flaws):
        control = _exposing_control(case, runner)
        return Checked(suspect, audit, Verdict.SAME if control else Verdict.UNKNOWN, control)
    return Checked(suspect, audit, *_by_controls(suspect, audit, switches(case), runner))


def _check_further(checked: Checked, results: Path, runner: GpuRunner) -> Checked:
    """For a failed check that nothing explains yet. A hint may be false in one program, and many a miscompile
    ignores every switch."""
    if checked.by_the_interpreter or not _has_failed(checked.suspect):
        return checked
    if has_hints(checked.case) and checked.audit.programs < checked.audit.of:
        checked = _check(checked.suspect, results, runner, in_full=True)
        if checked.by_the_interpreter or checked.verdict is Verdict.SAME:
            return checked
    controls = [*other_assemblers(checked.case, runner), *optional_passes(checked.case, runner)]
    verdict, control = _by_controls(checked.suspect, checked.audit, controls, runner)
    return replace(checked, verdict=verdict, control=control) if control else checked


def _has_failed(suspect: Suspect) -> bool:
    return not (suspect.sighting and suspect.sighting.passed)


def _by_controls(
    suspect: Suspect, audit: Audit, controls: Sequence[Variation], runner: GpuRunner
) -> tuple[Verdict, Variation | None]:
    """One control that differs may be the wrong one itself, so a second must agree with it unless a check failed."""

    def share(trial: KernelCase) -> float | None:
        control = launch_of(trial).control
        compiled = runner.compile(trial, is_a_guess=bool(control and control.options))
        return runner.share_that_differs(trial) if compiled.passed else None

    case, has_failed = kernel_of(suspect.case), _has_failed(suspect)
    controls = controls[: None if has_failed else _CONTROLS]
    trials = [with_launch(case, control=control) for control in controls]
    shares = dict(zip(controls, in_parallel(share, trials, runner.processes), strict=True))
    if not any(shares.values()):
        return Verdict.OK if 0 in shares.values() else Verdict.UNKNOWN, None
    is_delicate = audit.decides or not audit.programs or audit.steady is False
    differing = [control for control, part in shares.items() if part and part > _FEW * is_delicate]
    if not differing:
        return Verdict.UNKNOWN, None
    if has_failed:
        return Verdict.SAME, guilty_pass(differing) or differing[0]
    if depends_on_order(case) or undefined_in(audit) or audit.steady is False:
        return Verdict.UNKNOWN, None
    is_seconded = any(share(under(other, with_launch(case, control=differing[0]))) == 0 for other in differing[1:])
    return (Verdict.SAME, differing[0]) if is_seconded else (Verdict.UNKNOWN, None)


def _exposing_control(case: KernelCase, runner: GpuRunner) -> Variation | None:
    """For a launch that breaks a rule: one from which its outputs differ."""
    for switch in [REPEAT, *switches(case), _MANY_WARPS]:
        failure = runner.run(with_launch(case, control=switch), Request(repeat=SAMPLES)).failure
        if failure and failure.kind is Kind.MISMATCH:
            return switch
    return None


def _with_a_control(checked: Checked, results: Path, runner: GpuRunner) -> KernelCase | None:
    """For a launch that differs from the interpreter: a way to compile that does not, or else the interpreter."""
    case, timeout = with_launch(checked.case, control=REPEAT), runner.limits.timeout
    tried = try_each([*switches(case), *[_MANY_WARPS] * bool(checked.audit.flaws)], case, runner, timeout, results)
    if not any(checked.audit.flaws or control.name in STAGE_SWITCHES for control in working(tried)):
        tried |= try_further(case, tried, runner, timeout, results)
    if controls := in_order_of_use(tried, None):
        return with_launch(case, control=as_switch(controls[0]))
    return _small_enough(with_launch(case, control=INTERPRETER), runner)


def _differs(case: KernelCase, audit: Audit, results: Path, runner: GpuRunner) -> bool:
    return is_a_witness(audit, case) and runner.launch(case, against=results).failure is not None


def _small_enough(case: KernelCase, runner: GpuRunner) -> KernelCase | None:
    """With a grid that the interpreter can finish, and on which nothing but the GPU differs from it."""
    whole = launch_of(case).grid
    for grid in dict.fromkeys([whole, tuple(min(size, 4) for size in whole), (1,)]):
        with runner.results_file() as results:
            smaller = with_launch(case, grid=grid)
            audit = audit_of(
                smaller, _WRONG, runner, QUICK_AUDIT_SECONDS if grid == whole else AUDIT_SECONDS, (), results
            )
            is_sure = audit.is_complete and audit.steady and _differs(smaller, audit, results, runner)
            if is_sure and runner.interprets_alike(smaller, results):
                return smaller
    return None


def _nothing_wrong(checked: Sequence[Checked]) -> Exception:
    fully = sum(each.by_the_interpreter for each in checked)
    partly = sum(each.verdict is Verdict.OK for each in checked) - fully
    unchecked = sorted({f"`{each.suspect.kernel}`" for each in checked if each.verdict is not Verdict.OK})
    counts = [
        f"{fully} with Triton's interpreter" * bool(fully),
        f"{partly} with other ways to compile, where the interpreter could not check every result" * bool(partly),
    ]
    text = f"Of {len(checked)} recorded launch{'es' * (len(checked) > 1)}, none is shown to be wrong.\n"
    text += f"They agree with their references: {', and '.join(filter(None, counts))}.\n" * bool(fully + partly)
    text += f"No reference could settle the launches of {', '.join(unchecked)}.\n" * bool(unchecked)
    has_passed = not any(_has_failed(each.suspect) for each in checked)
    flaws = [(each.case, flaw) for each in checked for flaw in each.audit.flaws if flaw.sure or not has_passed]
    shown = list(dict.fromkeys(told(*pair) for pair in sorted(flaws, key=lambda pair: not pair[1].sure)))[:3]
    if has_passed and fully + partly:
        return NoFailure(
            text + "".join(shown) + ("Mend that all the same." if shown else "There is nothing to reduce.")
        )
    if shown:
        return Inconclusive(text + "".join(shown) + "There is no difference to reduce. Look at that first.")
    if has_passed:
        return Inconclusive(text + "Compare the results with a reference of your own, and exit with an error.")
    return Inconclusive(
        text + "The program fails all the same, and we do not know why. "
        "Try another release with --triton, or look at what its check expects."
    )
