"""What a reduced launch adds to its bundle."""

import difflib
import itertools
from collections.abc import Sequence
from dataclasses import replace

from triton_repro.gpu.blame import Blame, Diagnosis
from triton_repro.gpu.buffers import with_buffers
from triton_repro.gpu.controls import under
from triton_repro.gpu.diagnose import ptx_that_is_right_with
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.recheck import Rechecker
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.summary import PTX_FILE, ReducedLaunch, Times, launch_row
from triton_repro.gpu.tensors import can_embed, sealed
from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.conclusion import Conclusion
from triton_repro.model.variation import Place, Variation
from triton_repro.reducer.plan import Reduced
from triton_repro.runners.trace import Trace


def conclude(launch: DiagnosedLaunch, rechecker: Rechecker, runner: GpuRunner, reduced: Reduced) -> Conclusion:
    """Seal the reduced launch and the original, and say who is to blame."""
    include_data = reduced.job.context.settings.include_data
    chain = [with_buffers(kernel_of(case)) for case in reduced.chain]
    best = chain[-1]

    def as_it_ships(case: KernelCase) -> KernelCase:
        return sealed(case, include_data=include_data and can_embed(case))

    diagnosis = rechecker.diagnosis_of(reduced.best)
    if not diagnosis.stage:
        diagnosis = replace(diagnosis, assembler=None)
    ptx = None
    diff = None
    times: dict[Variation, Times] = {}
    with reduced.job.context.deadline.if_there_is_time():
        if diagnosis.assembler:
            ptx = ptx_that_is_right_with(diagnosis.assembler, best, runner)
        if not ptx:  # with no time for that check, what is known of the original stands
            diagnosis = replace(diagnosis, assembler=None)
        times = _times_without_passes(launch.case, diagnosis.workarounds, runner)
        if diagnosis.likeliest_pass:
            diff = pass_diff(diagnosis.likeliest_pass, runner.trace(best))
    result = ReducedLaunch(
        case=as_it_ships(best),
        diagnosis=diagnosis,
        suspect=reduced.job.finding.suspect,
        is_complete=reduced.complete,
        may_include_data=include_data,
        pass_diff=diff,
        launch=launch,
        times=times,
        has_ptx=bool(ptx),
    )
    has_a_control = diagnosis.controls and diagnosis.blame is not Blame.KERNEL
    return Conclusion(
        case=_with_users_places(result.case, launch.case),
        original=_with_users_places(as_it_ships(_original(chain)), launch.case),
        control=str(diagnosis.controls[0]) if has_a_control else None,
        launch=launch_row(result),
        configs=launch.configs,
        files={PTX_FILE: ptx} if ptx else {},
        advice=_advice(diagnosis),
    )


def pass_diff(left_out: Variation, trace: Trace) -> str | None:
    """Show what each run of that pass changes in the IR."""
    lines: list[str] = []
    for before, after in itertools.pairwise(trace.inputs):
        binding = (before.pick or "").partition("#")[0]
        if binding == left_out.value and before.text and after.text:
            lines += difflib.unified_diff(
                before.text.splitlines(), after.text.splitlines(), f"before {left_out.name}", "after", n=2, lineterm=""
            )
    return "\n".join(lines) or None


def _times_without_passes(case: KernelCase, controls: Sequence[Variation], runner: GpuRunner) -> dict[Variation, Times]:
    """Measure what it costs to leave out each of the passes among `controls`."""
    passes = [control for control in controls if control.place is Place.PASS]
    as_it_is = runner.seconds_of(case) if passes else None
    if not as_it_is:
        return {}
    measured = {control: runner.seconds_of(under(control, case)) for control in passes}
    return {control: Times(as_it_is, seconds) for control, seconds in measured.items() if seconds}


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
    if diagnosis.blame is Blame.KERNEL and diagnosis.is_generated:
        return (
            "check the data that reaches that line of your model, and try it in eager mode. The kernel is Inductor's."
        )
    if diagnosis.blame is Blame.KERNEL:
        return "fix the kernel; this does not look like a compiler bug."
    if diagnosis.blame is Blame.UNKNOWN:
        return "look for a mistake in the reduced kernel first; this is not shown to be a compiler bug."
    return None
