"""Settles on one launch of a program, and says what is known of it."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triton_repro.gpu.blame import Blame
from triton_repro.gpu.compare import Checked
from triton_repro.gpu.configs import verdicts_by_launching, verdicts_from_checks
from triton_repro.gpu.find_wrong import find_wrong
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.recorded import recording_of
from triton_repro.gpu.replay import Diagnosed, replay_and_diagnose
from triton_repro.gpu.runner import GpuRunner, why_not_here
from triton_repro.gpu.verdict import Culprit, find_the_culprit
from triton_repro.gpu.verdict_leads import WordedLead, lead_of_a_flaw, leads_in
from triton_repro.gpu.verdict_wording import count_checked, describe_bystanders, describe_count, describe_unchecked
from triton_repro.gpu.wording import describe_evidence, describe_verdict, place_of
from triton_repro.model.case import kernel_of, launch_of
from triton_repro.model.description import describe_programs
from triton_repro.model.errors import Inconclusive
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Finding, Suspect
from triton_repro.oracle.job import Job
from triton_repro.runners.context import Context
from triton_repro.toolchains.assemblers import chosen_programs

_LINES_NAMED = 4


def confirm_launch(suspects: Sequence[Suspect], runner: GpuRunner, context: Context) -> Job:
    """Replay the launches that may be the problem, and diagnose the one that is."""
    if reason := why_not_here(kernel_of(suspects[0].case)):
        raise Inconclusive(f"Cannot replay `{suspects[0].kernel}` here: {reason}.")
    copied = [each for each in suspects if each.sighting is None or each.sighting.is_whole]
    runner.make_room_for([kernel_of(each.case) for each in copied])
    culprit = _find_culprit(suspects, runner, context)

    suspect = culprit.diagnosed.suspect
    case = culprit.diagnosed.case
    is_generated = bool(suspect.sighting and suspect.sighting.model_lines)
    diagnosis = replace(culprit.diagnosed.diagnosis, is_generated=is_generated)
    failure = replace(diagnosis.failure, line=diagnosis.line)
    if culprit.checked:
        configs = verdicts_from_checks(suspect, culprit.checked)
    else:
        configs = verdicts_by_launching(suspect, diagnosis.failure, runner)

    timeout = runner.limits.timeout
    notes = [
        describe_verdict(diagnosis),
        *_describe_launch(culprit, timeout),
        *_describe_other_kernels(culprit),
        *_describe_evidence(culprit),
        *describe_unchecked(culprit.checked, recording_of(suspect)),
        *describe_programs(chosen_programs(runner.toolchain), case),
    ]
    finding = Finding(replace(suspect, case=case, notes=notes), failure, runner.toolchain, runner.triton, timeout)
    goal = DiagnosedLaunch(
        failure,
        case,
        diagnosis,
        configs,
        leads=[lead.row for lead in _leads(culprit)],
        checked=count_checked(culprit.checked) if culprit.checked else None,
        total=recording_of(suspect).total or None,
    )
    return Job(finding, goal, runner, context)


def _find_culprit(suspects: Sequence[Suspect], runner: GpuRunner, context: Context) -> Culprit:
    suspect = suspects[0]
    recording = recording_of(suspect)
    if recording.check:
        return find_the_culprit(suspects, recording, runner, context)
    checked: Sequence[Checked] = ()
    if suspect.sighting and suspect.sighting.kind is Kind.MISMATCH:  # so far, these launches are only recorded
        context.listener.working("Comparing the launches with their references")
        wrong = find_wrong(suspects, runner)
        suspect = wrong.suspect
        checked = wrong.checked
    return Culprit(replay_and_diagnose(suspect, runner, context), checked, frozenset())


def _leads(culprit: Culprit) -> list[WordedLead]:
    """List what the audit has seen in the launch. With the compiler to blame, that is beside the point."""
    diagnosed = culprit.diagnosed
    if diagnosed.diagnosis.blame is Blame.COMPILER:
        return []
    suspect = replace(diagnosed.suspect, case=diagnosed.case)
    return [*_leads_in_its_data(culprit), *(lead_of_a_flaw(suspect, flaw) for flaw in diagnosed.diagnosis.audit.flaws)]


def _leads_in_its_data(culprit: Culprit) -> list[WordedLead]:
    return leads_in([each for each in culprit.checked if each.suspect.sighting == culprit.diagnosed.suspect.sighting])


def _describe_launch(culprit: Culprit, timeout: float) -> Iterator[str]:
    diagnosed = culprit.diagnosed
    launch = launch_of(diagnosed.case)
    if diagnosed.suspect.sighting:
        yield from _describe_sighting(diagnosed, culprit.checked)
    if launch.ptxas:
        yield f"It needs ptxas {launch.ptxas}, which the program chose, so the script chooses it too."
    if diagnosed.diagnosis.failure.kind is Kind.HANG:
        yield f"The kernel was still running after {timeout:g} s. If it is only slow, raise --timeout."


def _describe_sighting(diagnosed: Diagnosed, checked: Sequence[Checked]) -> Iterator[str]:
    suspect = diagnosed.suspect
    sighting = suspect.sighting
    assert sighting is not None
    replayed_grid = launch_of(diagnosed.case).grid
    grid = sighting.grid or replayed_grid
    count = f" {describe_count(checked, recording_of(suspect))}" if checked else ""
    yield f"It is launch {sighting.number} of `{suspect.kernel}`, with grid {grid}.{count}"
    if grid != replayed_grid:
        yield f"What follows is of grid {replayed_grid}, which Triton's interpreter can finish."
    places = [f"{os.path.basename(file)}, line {line}" for file, line in sighting.model_lines]
    if len(places) > _LINES_NAMED:
        places = [*places[:_LINES_NAMED], "and more"]
    if places:
        yield f"Inductor generated it from {'; '.join(places)}."


def _describe_evidence(culprit: Culprit) -> Iterator[str]:
    diagnosed = culprit.diagnosed
    diagnosis = diagnosed.diagnosis
    name_line = functools.partial(place_of, diagnosed.case)
    if hint := diagnosed.harmless_hint:
        yield f"{name_line(hint.line) or 'In the kernel'}: {hint.text}. But it fails with no hints too."
    if diagnosis.blame is not Blame.COMPILER:
        yield from map(str, _leads_in_its_data(culprit)[:1])
    if diagnosis.blame is not Blame.KERNEL and recording_of(diagnosed.suspect).check and not diagnosis.mends_the_check:
        yield "The program cannot run with this launch's control, so its check has not confirmed this."
    yield from describe_evidence(diagnosis, name_line)
    if diagnosis.blame is Blame.UNKNOWN and diagnosis.controls:
        yield "The reduced kernel may settle it."


def _describe_other_kernels(culprit: Culprit) -> Iterator[str]:
    yield from describe_bystanders(culprit.checked, culprit.bystanders)
    others = {each.kernel for each in culprit.checked if each.is_wrong} - culprit.bystanders
    others.discard(culprit.diagnosed.suspect.kernel or "")
    if others:
        yield f"Other kernels differ from their references too: {', '.join(sorted(others))}."
