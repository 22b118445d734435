"""What a reduced launch adds to its bundle."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.gpu.blame import KERNEL, Diagnosis
from triton_repro.gpu.diagnose import ptx_that_is_right_with
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.recheck import Rechecker
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.script import with_buffers
from triton_repro.gpu.summary import launch_row, pass_diff
from triton_repro.gpu.tensors import can_embed, sealed
from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.conclusion import Conclusion
from triton_repro.reducer.plan import Reduced

_PTX = "kernel.ptx"


def conclude(launch: DiagnosedLaunch, rechecker: Rechecker, runner: GpuRunner, reduced: Reduced) -> Conclusion:
    """Seal the reduced launch and the original, and say who is to blame."""
    include_data = reduced.job.context.settings.include_data
    kernels = [with_buffers(kernel_of(case)) for case in reduced.chain]
    best = kernels[-1]

    def as_it_ships(case: KernelCase) -> KernelCase:
        return sealed(case, include_data=include_data and can_embed(case))

    diagnosis = rechecker.diagnosis_of(reduced.best)
    ptx = None
    if diagnosis.assembler and diagnosis.stage:
        ptx = ptx_that_is_right_with(diagnosis.assembler, best, runner)
    if not ptx:
        diagnosis = replace(diagnosis, assembler=None)
    shipped = as_it_ships(best)
    row = launch_row(shipped, diagnosis, reduced.job.finding.suspect, reduced.complete, include_data)
    if ptx:
        row.summary = [*row.summary, f"This report is for NVIDIA; the bundle has that PTX as `{_PTX}`."]
    if diagnosis.guilty_pass:
        row.pass_diff = pass_diff(diagnosis.guilty_pass, runner.trace(best))
    return Conclusion(
        case=_with_users_places(shipped, launch.case),
        original=_with_users_places(as_it_ships(_original(kernels)), launch.case),
        control=str(diagnosis.controls[0]) if diagnosis.controls and diagnosis.blame != KERNEL else None,
        launch=row,
        configs=launch.configs,
        files={_PTX: ptx} if ptx else {},
        advice=_advice(diagnosis),
    )


def _original(chain: Sequence[KernelCase]) -> KernelCase:
    """Return the user's kernel, with the data that it had when the reduction of its code began."""
    return [case for case in chain if case.source == chain[0].source][-1]


def _with_users_places(case: KernelCase, given: KernelCase) -> KernelCase:
    """Turn origins that count the lines of `given` into places in the user's files."""
    places = {line: given.origins.get(place.line) for line, place in case.origins.items()}
    return replace(case, origins={line: place for line, place in places.items() if place})


def _advice(diagnosis: Diagnosis) -> str | None:
    if diagnosis.assembler:
        return f"use {diagnosis.assembler}, or send the bundle to NVIDIA."
    if diagnosis.blame == KERNEL:
        return "mend the kernel; this does not look like a compiler bug."
    return None
