"""Replays a launch without its program, and says what is known of it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_repro.gpu import configs
from triton_repro.gpu.audit import place_of, without_hints
from triton_repro.gpu.blame import UNKNOWN, Diagnosis
from triton_repro.gpu.diagnose import diagnose, full_audit
from triton_repro.gpu.runner import GpuRunner, why_not_here
from triton_repro.gpu.search import SAMPLES, find_wrong, told
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.description import describe_programs
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import REPEAT
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH, tries_for
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request
from triton_repro.toolchains.assemblers import chosen_programs

_FLAKY_TRIES = 50
_MISS_CHANCE = 0.0005  # a candidate must show a wrong result three times
_MOST_TRIES = 100
_LINES_NAMED = 4


def replay(
    suspects: Sequence[Suspect], runner: GpuRunner, context: Context
) -> tuple[Finding, Diagnosis, Mapping[int, Verdict]]:
    """A sighting of a wrong result is only a launch that was recorded. The verdicts are of the autotuner's configs."""
    suspect, timeout, listener = suspects[0], runner.limits.timeout, context.listener
    if reason := why_not_here(kernel_of(suspect.case)):
        raise Inconclusive(f"Cannot replay `{suspect.kernel}` here: {reason}.")
    runner.make_room_for([kernel_of(each.case) for each in suspects])
    checked = None
    if suspect.sighting and suspect.sighting.kind == Kind.MISMATCH:
        listener.working("Comparing the launches with their references")
        suspect, checked = find_wrong(suspects, runner)
    listener.working("Replaying the launch")
    case, failure = _replay(suspect, runner)
    shows = Oracle(runner, Goal(failure), FINISH).shows
    if launch_of(case).ptxas and shows(plain := with_launch(case, ptxas=None)):
        case = plain
    verdicts = configs.as_checked(suspect, checked) if checked else configs.as_launched(suspect, failure, runner)
    listener.working("Looking for a control, and checking the kernel")
    diagnosis = diagnose(case, failure, runner, context)
    notes = _which(suspect, case, failure, timeout)
    hint = next((flaw for flaw in diagnosis.audit.flaws if flaw.kind == "hint"), None)
    if hint and (plain := without_hints(case)) != case and shows(plain):
        notes.append(f"{place_of(case, hint.line) or 'In the kernel'}: {hint.text}. But it fails with no hints too.")
        case, diagnosis = plain, diagnose(plain, failure, runner, context)
    notes += diagnosis.sentences(lambda line: place_of(case, line))
    if diagnosis.blame == UNKNOWN and diagnosis.controls:
        notes.append("The reduced kernel may settle it.")
    if others := {each.suspect.kernel for each in checked or () if each.verdict is Verdict.SAME} - {suspect.kernel}:
        notes.append(f"Other kernels differ from their references too: {', '.join(sorted(map(str, others)))}.")
    notes += describe_programs(chosen_programs(runner.toolchain), case)
    suspect = replace(suspect, case=case, notes=notes)
    failure = replace(failure, line=diagnosis.line)
    return Finding(suspect, failure, runner.toolchain, runner.triton, timeout), diagnosis, verdicts


def _replay(suspect: Suspect, runner: GpuRunner) -> tuple[KernelCase, Failure]:
    """The case comes back with as many tries as its failure needs."""
    case = kernel_of(suspect.case)
    if launch_of(case).control:
        outcome = runner.run(case, Request(repeat=SAMPLES))
        # A race can come out the same way twice.
        rate = min(outcome.facts.wrong_rate or 1, 0.9 if launch_of(case).control == REPEAT else 1)
        if rate < 1:
            case = with_launch(case, tries=tries_for(rate, _MISS_CHANCE, _MOST_TRIES))
    else:
        outcome = runner.run(case)
        faults = outcome.failure and outcome.failure.kind is Kind.DEVICE
        if outcome.passed or (faults and any(runner.launch(case).passed for _ in range(2))):
            case = with_launch(case, tries=_FLAKY_TRIES)
            outcome = runner.launch(case)
    if outcome.failure is None:
        raise _not_reproduced(suspect, outcome, runner)
    return case, outcome.failure


def _not_reproduced(suspect: Suspect, outcome: Outcome, runner: GpuRunner) -> Exception:
    case = kernel_of(suspect.case)
    if suspect.sighting is None:
        if outcome.passed:
            return NoFailure(
                f"`{suspect.kernel}` does not fail: its launch is right here.\n"
                "Choose the release that failed with --triton VERSION."
            )
        return Inconclusive(f"Cannot tell how `{suspect.kernel}` fails: {outcome.unknown}.\nRun `repro doctor`.")
    flaws = full_audit(case, Failure(Kind(suspect.sighting.kind), STAGE), runner).flaws
    found = "".join(told(case, flaw) for flaw in flaws if flaw.sure)
    return Inconclusive(
        f"Launch {suspect.sighting.number} of `{suspect.kernel}` failed in the program, but in a process of its own "
        f"{outcome.unknown or 'it is right'}.\n"
        + (
            f"{found}The kernel is the likely cause: mend that line."
            if found
            else "It may depend on memory that is not among its arguments. Try compute-sanitizer on the program."
        )
    )


def _which(suspect: Suspect, case: KernelCase, failure: Failure, timeout: float) -> list[str]:
    sighting, grid = suspect.sighting, launch_of(case).grid
    seen = (sighting and sighting.grid) or grid
    notes = [f"It is launch {sighting.number} of `{suspect.kernel}`, with grid {seen}."] if sighting else []
    if seen != grid:
        notes.append(f"What follows is of grid {grid}, which Triton's interpreter can finish.")
    if sighting and sighting.model_lines:
        places = [f"{os.path.basename(file)}, line {line}" for file, line in sighting.model_lines]
        more = "; and more" * (len(places) > _LINES_NAMED)
        notes.append(f"Inductor generated it from {'; '.join(places[:_LINES_NAMED])}{more}.")
    if version := launch_of(case).ptxas:
        notes.append(f"It needs ptxas {version}, which the program chose, so the script chooses it too.")
    if failure.kind is Kind.HANG:
        notes.append(f"The kernel was still running after {timeout:g} s. If it is only slow, raise --timeout.")
    return notes
