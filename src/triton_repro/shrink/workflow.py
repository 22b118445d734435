"""The steps of a shrink, in order."""

from __future__ import annotations

from triton_repro.bundle.saved import original_of
from triton_repro.case import KernelCase
from triton_repro.errors import Inconclusive
from triton_repro.shrink.context import Context
from triton_repro.shrink.ir import reduce_ir
from triton_repro.shrink.result import Shrunk
from triton_repro.shrink.source import reduce_source
from triton_repro.shrink.verify import final_script


def run_steps(context: Context) -> Shrunk:
    finding = context.finding
    case, control = finding.case, None
    if isinstance(case, KernelCase):
        source = reduce_source(case, context)
        case, failure, control = source.case, source.failure, source.control
        _require_verified(failure is not None, context)
        seconds_to_script = context.seconds
        ir = reduce_ir(case, context)
    else:
        ir = reduce_ir(case, context)
        assert ir is not None
        case, failure = ir.case, ir.failure
        _require_verified(failure is not None, context)
        seconds_to_script = context.seconds
    if case != finding.case:
        original_of(case).save(original_of(finding.case).load() or finding.case)
    return Shrunk(
        finding=finding,
        case=case,
        failure=failure or finding.failure,
        script=final_script(case, finding),
        verified=failure is not None,
        control=control,
        ir=ir,
        side_finds=list(context.side_finds.values()),
        probes=context.prober.probes,
        seconds=context.seconds,
        seconds_to_script=seconds_to_script if failure else None,
        complete=context.complete,
        interrupted=context.interrupted,
    )


def _require_verified(verified: bool, context: Context) -> None:
    """A run that was cut short may hand over what it has, marked as not verified."""
    if not verified and context.complete:
        raise Inconclusive(
            "The kernel fails in our probes, but not in the same way as a script in a fresh process.\n"
            "That points to a bug that depends on the layout of memory or, for a hang, to a compile that ends "
            "within twice the timeout. Run it again, or with another --timeout."
        )
