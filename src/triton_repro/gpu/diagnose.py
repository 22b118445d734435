"""Gathers what tells the kernel's faults from the compiler's."""

import itertools
import re
from pathlib import Path

from triton_repro.gpu.audit import audit_of, depends_on_order, explains, has_hints, is_a_witness, without_hints
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.controls import (
    STAGE_SWITCHES,
    as_switch,
    guilty_pass,
    nearby,
    optional_passes,
    other_assemblers,
    try_each,
    under,
    working,
    working_release,
)
from triton_repro.gpu.runner import Audit, GpuRunner
from triton_repro.gpu.sanitizer import Sanitized, sanitize
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.identity import is_same_by_address
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.system.tasks import Task, in_parallel
from triton_repro.toolchains.assemblers import Assembler

AUDIT_SECONDS, QUICK_AUDIT_SECONDS = 8.0, 3.0

_AUDIT_SECONDS_WITH_HINTS = 45.0  # a hint may be false in one program only
_SHORT_WAIT = 1.0

Tried = dict[Variation, Outcome]


def diagnose(case: KernelCase, failure: Failure, runner: GpuRunner, context: Context) -> Diagnosis:
    own = launch_of(case).control
    wait = short_wait(runner.limits.timeout, 2) if failure.kind is Kind.HANG else runner.limits.timeout
    with runner.results_file() as results:
        auditing = Task(full_audit, case, failure, runner, (), results if own else None)
        sanitizing = Task(sanitize, case, runner.toolchain) if failure.kind is Kind.DEVICE else None
        # Each control that hangs costs a whole wait and a new context, and says little of a flawed kernel.
        is_settled = failure.kind is Kind.HANG and explains(auditing.result(), failure)
        tried = {} if own == REPEAT or is_settled else try_each(nearby(case), case, runner, wait)
        convicted = auditing.ready() and explains(auditing.result(), failure)
        if own != REPEAT and not convicted:
            tried |= try_further(case, tried, runner, wait)
        controls = in_order_of_use(tried, own)
        if not controls and not own and not auditing.result().flaws:
            controls = list(itertools.islice(working_release(case, runner, context, wait), 1))
        checks_control = controls and not convicted and not own  # a wrong result's is checked once it is reduced
        checking = Task(sanitize_control, case, controls[0], runner, context) if checks_control else None
        found, audit = sanitizing.result() if sanitizing else None, auditing.result()
        if found and found.program and not audit.is_complete and not audit.flaws:
            audit = full_audit(case, failure, runner, found.program)
        witnessed = witness(case, audit, results, runner)
    chosen = [control for control in controls if control.place is Place.ASSEMBLER]
    others = other_assemblers(case, runner) if chosen else {}
    deciding = (
        others[each] for each in chosen if each in others and ptx_that_is_right_with(others[each], case, runner)
    )
    return Diagnosis(
        failure,
        audit,
        controls,
        failing=[control.name for control, outcome in tried.items() if outcome.failure],
        sanitized=found,
        has_hints=has_hints(case),
        synchronises=bool(re.search("atomic_|volatile", case.source)),
        is_flaky=launch_of(case).tries > 1,
        depends_on_order=depends_on_order(case),
        witnessed=witnessed,
        assembler=next(deciding, None),
        sources={control: assembler.source for control, assembler in others.items()},
        passes=[control for control in working(tried) if control.place is Place.PASS],
        sanitized_control=checking.result() if checking else None,
    )


def try_further(case: KernelCase, tried: Tried, runner: GpuRunner, wait: float, against: Path | None = None) -> Tried:
    """Other assemblers and then, unless a later stage decides, each pass left out."""
    is_late = any(control.name in STAGE_SWITCHES for control in working(tried))
    passes = None if is_late or launch_of(case).tries > 1 else Task(optional_passes, case, runner)
    more = try_each(list(other_assemblers(case, runner)), case, runner, wait, against)
    return more | (try_each(passes.result(), case, runner, wait, against) if passes and not working(more) else {})


def in_order_of_use(tried: Tried, own: Variation | None) -> list[Variation]:
    """Those that work. The first is the one to reduce with: the case's own, or the one that says most."""
    controls = working(tried)
    guilty = guilty_pass([control for control in controls if control.place is Place.PASS])
    controls = [control for control in controls if control.place is not Place.PASS or control == guilty] or controls
    if own not in (None, REPEAT, *map(as_switch, controls)):
        controls.append(own)  # type: ignore[arg-type]
    return sorted(controls, key=lambda control: as_switch(control) != own if own else control != guilty)


def witness(case: KernelCase, audit: Audit, results: Path, runner: GpuRunner) -> bool | None:
    """Whether the interpreter differs from the launch and agrees with its control. None if it cannot say."""
    control = launch_of(case).control
    if control is None or control == REPEAT or not is_a_witness(audit, case):
        return None
    own = runner.launch(case, against=results)
    if own.passed:
        return False if audit.is_complete and audit.steady else None
    if own.unknown or control == INTERPRETER:
        return None if own.unknown else True
    other = try_each([control], case, runner, runner.limits.timeout, results)[control]
    return None if other.unknown else other.passed


def ptx_that_is_right_with(assembler: Assembler, case: KernelCase, runner: GpuRunner) -> str | None:
    """The case's PTX, if that assembler gets the same but for the version that it declares, and the launch is right."""
    other = under(Variation(Place.ASSEMBLER, "ptxas", assembler.version), case)
    running, (own, theirs) = Task(runner.run, other), in_parallel(runner.ptx, [case, other], 2)
    is_same = len({re.sub(r"\.version .*", "", text or "") for text in (own, theirs)}) == 1
    return own if running.result().passed and is_same else None


def short_wait(timeout: float, scale: float = 1) -> float:
    """For a launch that ends at once or never."""
    return min(timeout, scale * _SHORT_WAIT)


def sanitize_control(case: KernelCase, control: Variation, runner: Runner, context: Context) -> Sanitized | None:
    alone = with_launch(under(control, case), control=None, tries=1)
    return sanitize(alone, runner_under(control, runner, context).toolchain)


def full_audit(
    case: KernelCase, failure: Failure, runner: GpuRunner, first: tuple[int, ...] = (), results: Path | None = None
) -> Audit:
    audit = audit_of(case, failure, runner, QUICK_AUDIT_SECONDS if results else AUDIT_SECONDS, first, results)
    is_within_reach = not 0 < audit.programs * AUDIT_SECONDS < audit.of * QUICK_AUDIT_SECONDS
    if results and is_within_reach and not (audit.programs == audit.of or audit.flaws or audit.gave_up):
        audit = audit_of(case, failure, runner, AUDIT_SECONDS, first, results)
    if has_hints(case) and not first and audit.programs < audit.of and not audit.flaws and not audit.gave_up:
        plain = runner.run(without_hints(case)).failure
        if not (plain and is_same_by_address(failure, plain)):  # or no hint is the cause, false or not
            return audit_of(case, failure, runner, _AUDIT_SECONDS_WITH_HINTS, (), results)
    return audit
