"""Finds a launch with a wrong result in a program that checks nothing, and a control with which a script shows it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_repro.gpu.audit import AUDIT_SECONDS, QUICK_AUDIT_SECONDS, audit_of
from triton_repro.gpu.compare import MANY_WARPS, WRONG_RESULT, Checked, check_all
from triton_repro.gpu.controls import (
    ControlTrials,
    as_switch,
    in_order_of_use,
    is_settled_by_a_stage,
    switches,
    working,
)
from triton_repro.gpu.diagnose import small_grid
from triton_repro.gpu.flaws import is_valid_reference
from triton_repro.gpu.replay import allowing_for_variation
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.verdict_wording import no_script_shows_it, nothing_wrong
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.finding import Suspect
from triton_repro.model.variation import INTERPRETER, REPEAT


@dataclass(frozen=True)
class WrongLaunch:
    suspect: Suspect  # its case has a control
    checked: Sequence[Checked]  # all the launches of the program


def find_wrong(suspects: Sequence[Suspect], runner: GpuRunner) -> WrongLaunch:
    """Return the first launch that is wrong. Raises NoFailure or Inconclusive if there is none."""
    with contextlib.ExitStack() as cleanup:
        checked = check_all(suspects, runner, cleanup)
        wrong = [each for each in checked if each.is_wrong]
        for each in wrong:
            if suspect := with_a_control(each, runner):
                return WrongLaunch(suspect, checked)
    raise no_script_shows_it(wrong[0], checked) if wrong else nothing_wrong(checked)


def with_a_control(wrong: Checked, runner: GpuRunner) -> Suspect | None:
    """Give a wrong launch a way to compile that agrees with the interpreter's results, or else the interpreter."""
    case = with_launch(wrong.case, control=wrong.control) if wrong.control else _agreeing_control(wrong, runner)
    return replace(wrong.suspect, case=case) if case else None


def _agreeing_control(wrong: Checked, runner: GpuRunner) -> KernelCase | None:
    case = allowing_for_variation(with_launch(wrong.case, control=REPEAT), runner)
    is_flawed = bool(wrong.audit.flaws)
    controls = switches(case)
    if is_flawed:
        controls.append(MANY_WARPS)
    trials = ControlTrials(case, runner, runner.limits.timeout, wrong.results)
    tried = trials.try_each(controls)
    if not (is_flawed and working(tried)) and not is_settled_by_a_stage(case, tried):
        tried |= trials.try_further(tried)
    if best_first := in_order_of_use(case, tried):
        return with_launch(case, control=as_switch(best_first[0]))
    return _small_enough_to_interpret(with_launch(case, control=INTERPRETER), runner)


def _small_enough_to_interpret(case: KernelCase, runner: GpuRunner) -> KernelCase | None:
    """Return the launch with the largest of a few grids that the interpreter can finish, and that is still wrong."""
    whole = launch_of(case).grid
    for grid in dict.fromkeys([whole, small_grid(case), (1,)]):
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
