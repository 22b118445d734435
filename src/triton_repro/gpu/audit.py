"""Looks for a kernel's own flaws with Triton's interpreter, and decides how long to look."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.buffers import with_buffers
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind
from triton_repro.gpu.hints import has_hints, without_hints
from triton_repro.gpu.reports import FAILED_ASSERTION, MISALIGNED_ADDRESS
from triton_repro.gpu.runner import GpuRunner
from triton_repro.lang.python.editing import statement_line, statements_around
from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.dtypes import element_bytes
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE, TensorArgument
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH
from triton_repro.worker.protocol.gpu import LeadSettings, ViewSpec

AUDIT_SECONDS = 8.0
QUICK_AUDIT_SECONDS = 3.0

_AUDIT_SECONDS_WITH_HINTS = 45.0  # a hint may be false in one program only
_RERUN_SECONDS = 1.0  # a grid that took longer is not run twice, but only its first program


def audit_of(
    case: KernelCase,
    failure: Failure,
    runner: GpuRunner,
    seconds: float,
    *,
    first: tuple[int, ...] = (),
    results: Path | None = None,
) -> Audit:
    """Audit a launch once. Keep the flaws that bear on `failure`, each at the line where its statement starts.

    `first` is the program of the grid to begin with. `results` is a file for what the interpreter computes.
    """
    return _bearing_on(failure, case, runner.audit(case, seconds, first, results))


def audit_with_leads(
    case: KernelCase, tensors: Sequence[TensorArgument], runner: GpuRunner, seconds: float, results: Path | None = None
) -> Audit:
    """Audit a recorded launch for a wrong result, as `audit_of` does, and look for leads too."""
    settings = LeadSettings(views=_views(case, tensors), twice=0, restored=())
    return _bearing_on(Failure(Kind.MISMATCH, STAGE), case, runner.audit(case, seconds, (), results, settings))


def audit_with_reruns(
    case: KernelCase, tensors: Sequence[TensorArgument], restored: Sequence[str], earlier: Audit, runner: GpuRunner
) -> Audit:
    """Run programs twice, to find the tensors that change again. The arguments in `restored` are put back between."""
    programs = earlier.of if earlier.is_complete and earlier.seconds < _RERUN_SECONDS else 1
    settings = LeadSettings(views=_views(case, tensors), twice=programs, restored=restored)
    return runner.audit(case, AUDIT_SECONDS, (), None, settings)


def _views(case: KernelCase, tensors: Sequence[TensorArgument]) -> list[ViewSpec]:
    names = [buffer.name for buffer in launch_of(with_buffers(case)).buffers]
    return [
        ViewSpec(
            argument=tensor.argument,
            buffer=names.index(tensor.buffer),
            width=element_bytes(tensor.dtype),
            offset=tensor.offset,
            shape=tensor.shape,
            strides=tensor.strides,
        )
        for tensor in tensors
    ]


def _bearing_on(failure: Failure, case: KernelCase, audit: Audit) -> Audit:
    assertions_count = failure.message == FAILED_ASSERTION  # without `debug`, the GPU checks none
    flaws = [
        replace(flaw, line=statement_line(case.source, flaw.line))
        for flaw in audit.flaws
        if assertions_count or flaw.kind is not FlawKind.ASSERTION
    ]
    if failure.message == MISALIGNED_ADDRESS and not audit.misled:  # a lane faults even if its result goes unused
        flaws = [replace(flaw, sure=True) if flaw.kind is FlawKind.HINT else flaw for flaw in flaws]
    if failure.kind is Kind.HANG and (line := _loop_around(case, audit.stuck)):
        flaws.append(Flaw(FlawKind.LOOP, line, "the interpreter, too, gets no further than this loop", sure=False))
    return replace(audit, flaws=tuple(flaws))


def full_audit(
    case: KernelCase, failure: Failure, runner: GpuRunner, *, first: tuple[int, ...] = (), results: Path | None = None
) -> Audit:
    """Audit a launch as `audit_of` does, and again for longer where that is likely to settle something."""
    seconds = QUICK_AUDIT_SECONDS if results else AUDIT_SECONDS
    audit = audit_of(case, failure, runner, seconds, first=first, results=results)
    if results and audit.needs_more_time and _may_finish_in_a_longer_audit(audit):
        audit = audit_of(case, failure, runner, AUDIT_SECONDS, first=first, results=results)
    if audit.needs_more_time and not first and _may_come_from_a_hint(case, failure, runner):
        audit = audit_of(case, failure, runner, _AUDIT_SECONDS_WITH_HINTS, results=results)
    return audit


def _may_finish_in_a_longer_audit(quick: Audit) -> bool:
    if quick.programs == 0:
        return True  # its speed is not known
    return quick.programs * AUDIT_SECONDS >= quick.of * QUICK_AUDIT_SECONDS


def _may_come_from_a_hint(case: KernelCase, failure: Failure, runner: GpuRunner) -> bool:
    """Return whether the failure goes away without the kernel's hints. If it stays, none is the cause, false or not."""
    return has_hints(case) and not Oracle(runner, Goal(failure), FINISH).shows(without_hints(case))


def _loop_around(case: KernelCase, lines: Sequence[int]) -> int | None:
    """Return the line of the outermost `while`, or else `for`. Which inner loop the clock stops in is chance."""
    statements = [statement for line in lines for statement in statements_around(case.source, line)]
    for loop_type in (ast.While, ast.For):
        for statement in statements:
            if isinstance(statement, loop_type):
                return statement.lineno
    return None
