"""Runs the checks that tell the kernel's faults from the compiler's: the audit, the controls and the sanitizer."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_repro.gpu.audit import full_audit
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.controls import (
    ControlTrials,
    Tried,
    assembler_control,
    in_order_of_use,
    is_flaky,
    nearby,
    other_assemblers,
    under,
    working_passes,
)
from triton_repro.gpu.flaws import Audit, depends_on_order, is_valid_reference
from triton_repro.gpu.hints import has_hints
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sanitizer import Sanitized, sanitize
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.runners.context import Context
from triton_repro.system.tasks import Task, in_parallel
from triton_repro.toolchains.assemblers import Assembler

_SMALL_GRID_SIDE = 4
_FEW_PROGRAMS = 64
_SYNCHRONISES = re.compile("atomic_|volatile")


@dataclass(frozen=True)
class _Controls:
    """What the search for a control has found."""

    tried: Tried
    working: Sequence[Variation]  # in the order of use
    was_cut_short: bool  # the audit had proved a flaw by then


def diagnose(case: KernelCase, failure: Failure, runner: GpuRunner, context: Context) -> Diagnosis:
    """Gather the facts about a launch that fails. The audit and the sanitizer run beside the controls."""
    own_control = launch_of(case).control
    audited = _with_fewer_programs(case, runner) or case
    with runner.results_file() as results:
        auditing = Task(lambda: full_audit(audited, failure, runner, results=results if own_control else None))
        sanitizing = Task(sanitize, case, runner.toolchain) if failure.kind is Kind.DEVICE else None
        controls = _find_controls(case, failure, runner, context, auditing)
        sanitizing_control = None
        if controls.working and not controls.was_cut_short and not own_control:  # a wrong result's waits until the end
            sanitizing_control = Task(sanitize_control, case, controls.working[0], runner, context)
        sanitized = sanitizing.result() if sanitizing else None
        audit = auditing.result()
        if sanitized and sanitized.program and not audit.is_complete and not audit.flaws:
            audit = full_audit(case, failure, runner, first=sanitized.program)
        confirms = interpreter_confirms(audited, audit, results, runner)
    assemblers = _working_assemblers(controls.working, case, runner)
    return Diagnosis(
        failure,
        audit,
        controls.working,
        failing=[control.name for control, outcome in controls.tried.items() if outcome.failure],
        sanitized=sanitized,
        has_hints=has_hints(case),
        synchronises=bool(_SYNCHRONISES.search(case.source)),
        is_flaky=is_flaky(case),
        depends_on_order=depends_on_order(case),
        interpreter_confirms=confirms,
        assembler=_first_that_gets_the_same_ptx(assemblers.values(), case, runner),
        sources={control: assembler.source for control, assembler in assemblers.items()},
        passes=working_passes(controls.tried),
        sanitized_control=sanitizing_control.result() if sanitizing_control else None,
        audited_grid=launch_of(audited).grid if audited != case else None,
    )


def small_grid(case: KernelCase) -> tuple[int, ...]:
    return tuple(min(size, _SMALL_GRID_SIDE) for size in launch_of(case).grid)


def _with_fewer_programs(case: KernelCase, runner: GpuRunner) -> KernelCase | None:
    """Return a wrong launch with a grid that an audit can finish, if it is still wrong. That settles the blame."""
    launch = launch_of(case)
    # With another number of programs, such a kernel may do other work, or none that is valid.
    depends_on_the_grid = "num_programs" in case.source or _SYNCHRONISES.search(case.source)
    if launch.control in (None, REPEAT, INTERPRETER) or math.prod(launch.grid) <= _FEW_PROGRAMS or depends_on_the_grid:
        return None
    smaller = with_launch(case, grid=small_grid(case))
    failure = runner.run(smaller).failure
    return smaller if failure and failure.kind is Kind.MISMATCH else None


def _find_controls(
    case: KernelCase, failure: Failure, runner: GpuRunner, context: Context, auditing: Task[Audit]
) -> _Controls:
    """Try ever more distant controls, and stop early if the audit shows that the kernel is at fault."""
    own_control = launch_of(case).control
    is_hang = failure.kind is Kind.HANG
    if own_control == REPEAT:  # two launches differ, so there is nothing for a control to agree with
        return _Controls({}, [], was_cut_short=False)
    # Each control that hangs costs a whole wait and a new context, and says little of a flawed kernel.
    if is_hang and auditing.result().explains(failure):
        return _Controls({}, in_order_of_use(case, {}), was_cut_short=True)
    trials = ControlTrials(case, runner, runner.short_wait(2) if is_hang else runner.limits.timeout)
    tried = trials.try_each(nearby(case))
    has_a_flaw = auditing.ready() and auditing.result().explains(failure)
    if not has_a_flaw:
        tried |= trials.try_further(tried)
    controls = in_order_of_use(case, tried)
    if not controls and not auditing.result().flaws and (release := trials.working_release(context)):
        controls = [release]
    return _Controls(tried, controls, was_cut_short=has_a_flaw)


def interpreter_confirms(case: KernelCase, audit: Audit, results: Path, runner: GpuRunner) -> bool | None:
    """Return whether the audit's `results` differ from the launch and agree with its control, or None if unknown."""
    control = launch_of(case).control
    if control is None or control == REPEAT or not is_valid_reference(audit, case):
        return None
    as_it_is = runner.launch(case, against=results)
    if as_it_is.unknown:
        return None
    if as_it_is.passed:
        return False if audit.is_complete and audit.steady else None
    if control == INTERPRETER:
        return True
    under_control = ControlTrials(case, runner, runner.limits.timeout, results).try_one(control)
    return None if under_control.unknown else under_control.passed


def sanitize_control(case: KernelCase, control: Variation, runner: GpuRunner, context: Context) -> Sanitized | None:
    """Run the sanitizer on one launch under the control."""
    alone = with_launch(under(control, case), control=None, tries=1)
    return sanitize(alone, runner_under(control, runner, context).toolchain)


def _working_assemblers(
    controls: Sequence[Variation], case: KernelCase, runner: GpuRunner
) -> dict[Variation, Assembler]:
    """Look up the ptxas that each such control stands for."""
    chosen = [control for control in controls if control.place is Place.ASSEMBLER]
    known = other_assemblers(case, runner) if chosen else {}
    return {control: known[control] for control in chosen if control in known}


def _first_that_gets_the_same_ptx(
    assemblers: Iterable[Assembler], case: KernelCase, runner: GpuRunner
) -> Assembler | None:
    return next((each for each in assemblers if ptx_that_is_right_with(each, case, runner)), None)


def ptx_that_is_right_with(assembler: Assembler, case: KernelCase, runner: GpuRunner) -> str | None:
    """Return the case's PTX if that assembler is given the same PTX, and the launch is then right."""
    other = under(assembler_control(assembler), case)
    launching = Task(runner.run, other)
    own_ptx, other_ptx = in_parallel(runner.ptx, [case, other], 2)
    is_same = _without_version(own_ptx) == _without_version(other_ptx)
    return own_ptx if launching.result().passed and is_same else None


def _without_version(ptx: str | None) -> str:
    """Drop the version that the PTX declares, which Triton chooses by the assembler."""
    return re.sub(r"\.version .*", "", ptx or "")
