"""Replays a launch without its program, and says what is known of it."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.gpu.audit import full_audit
from triton_repro.gpu.blame import Blame, Diagnosis
from triton_repro.gpu.compare import SAMPLES, Checked
from triton_repro.gpu.configs import verdicts_by_launching, verdicts_from_checks
from triton_repro.gpu.diagnose import diagnose
from triton_repro.gpu.find_wrong import find_wrong
from triton_repro.gpu.flaws import Flaw, FlawKind
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.hints import without_hints
from triton_repro.gpu.runner import GpuRunner, why_not_here
from triton_repro.gpu.wording import describe_diagnosis, format_flaw, place_of
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.description import describe_programs
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.launch import STAGE, RecordedLaunch
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import REPEAT
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH, tries_for
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import retry
from triton_repro.toolchains.assemblers import chosen_programs

_FLAKY_TRIES = 50  # launches, for a fault or a hang that does not always show
_STEADY_AFTER = 2  # further launches that fault
_HIGHEST_RATE_OF_A_RACE = 0.9  # it can come out the same way twice
_MISS_CHANCE = 0.0005  # a candidate must show a wrong result three times
_MOST_TRIES = 100
_LINES_NAMED = 4


@dataclass(frozen=True)
class _Diagnosed:
    case: KernelCase
    diagnosis: Diagnosis
    harmless_hint: Flaw | None = None  # it is false, but the launch fails without it too, so the case has no hints


def confirm_launch(suspects: Sequence[Suspect], runner: GpuRunner, context: Context) -> Job:
    """Replay the launches that may be the problem, and diagnose the one that is."""
    suspect = suspects[0]
    if reason := why_not_here(kernel_of(suspect.case)):
        raise Inconclusive(f"Cannot replay `{suspect.kernel}` here: {reason}.")
    runner.make_room_for([kernel_of(each.case) for each in suspects])

    checked: Sequence[Checked] = ()
    if suspect.sighting and suspect.sighting.kind is Kind.MISMATCH:  # so far, these launches are only recorded
        context.listener.working("Comparing the launches with their references")
        wrong = find_wrong(suspects, runner)
        suspect = wrong.suspect
        checked = wrong.checked

    context.listener.working("Replaying the launch")
    case, failure = _replay(suspect, runner)
    configs = _verdicts_of_configs(suspect, failure, checked, runner)

    context.listener.working("Looking for a control, and checking the kernel")
    diagnosed = _diagnose_past_false_hints(case, failure, runner, context)

    timeout = runner.limits.timeout
    notes = [
        *_describe_launch(suspect, case, failure, timeout),
        *_describe_blame(diagnosed),
        *_describe_other_kernels(suspect, checked),
        *describe_programs(chosen_programs(runner.toolchain), diagnosed.case),
    ]
    suspect = replace(suspect, case=diagnosed.case, notes=notes)
    failure = replace(failure, line=diagnosed.diagnosis.line)
    finding = Finding(suspect, failure, runner.toolchain, runner.triton, timeout)
    return Job(finding, DiagnosedLaunch(failure, diagnosed.case, diagnosed.diagnosis, configs), runner, context)


def _replay(suspect: Suspect, runner: GpuRunner) -> tuple[KernelCase, Failure]:
    """Return the launch with as many tries as its failure needs, and that failure. Raise if it does not fail."""
    case = kernel_of(suspect.case)
    replay = _replay_wrong_result if launch_of(case).control else _replay_fault_or_hang
    case, outcome = replay(case, runner)
    failure = outcome.failure
    if failure is None:
        raise _not_reproduced(suspect, outcome, runner)
    if launch_of(case).ptxas:
        with_tritons_ptxas = with_launch(case, ptxas=None)
        if _fails_alike(with_tritons_ptxas, failure, runner):
            return with_tritons_ptxas, failure
    return case, failure


def _replay_wrong_result(case: KernelCase, runner: GpuRunner) -> tuple[KernelCase, Outcome]:
    outcome = runner.run(case, Request(repeat=SAMPLES))
    rate = outcome.facts.wrong_rate or 1.0
    if launch_of(case).control == REPEAT:
        rate = min(rate, _HIGHEST_RATE_OF_A_RACE)
    if rate < 1:
        case = with_launch(case, tries=tries_for(rate, _MISS_CHANCE, _MOST_TRIES))
    return case, outcome


def _replay_fault_or_hang(case: KernelCase, runner: GpuRunner) -> tuple[KernelCase, Outcome]:
    outcome = runner.run(case)
    may_be_flaky = outcome.passed
    if outcome.failure and outcome.failure.kind is Kind.DEVICE:
        may_be_flaky = retry(lambda: runner.launch(case), lambda again: again.passed, _STEADY_AFTER).passed
    if not may_be_flaky:
        return case, outcome
    repeated = with_launch(case, tries=_FLAKY_TRIES)
    return repeated, runner.launch(repeated)


def _fails_alike(case: KernelCase, failure: Failure, runner: GpuRunner) -> bool:
    return Oracle(runner, Goal(failure), FINISH).shows(case)


def _verdicts_of_configs(
    suspect: Suspect, failure: Failure, checked: Sequence[Checked], runner: GpuRunner
) -> Mapping[int, Verdict]:
    if checked:
        return verdicts_from_checks(suspect, checked)
    return verdicts_by_launching(suspect, failure, runner)


def _diagnose_past_false_hints(case: KernelCase, failure: Failure, runner: GpuRunner, context: Context) -> _Diagnosed:
    """Diagnose the launch. If a hint is false but is not the cause, diagnose it again without its hints."""
    diagnosis = diagnose(case, failure, runner, context)
    false_hints = [flaw for flaw in diagnosis.audit.flaws if flaw.kind is FlawKind.HINT]
    if false_hints:
        plain = without_hints(case)
        if plain != case and _fails_alike(plain, failure, runner):
            return _Diagnosed(plain, diagnose(plain, failure, runner, context), false_hints[0])
    return _Diagnosed(case, diagnosis)


def _not_reproduced(suspect: Suspect, outcome: Outcome, runner: GpuRunner) -> Exception:
    """Make the error for a launch that did not fail in a process of its own."""
    sighting = suspect.sighting
    if sighting is None:  # it comes from a bundle
        if outcome.passed:
            return NoFailure(
                f"`{suspect.kernel}` does not fail: its launch is right here.\n"
                "Choose the release that failed with --triton VERSION."
            )
        return Inconclusive(f"Cannot tell how `{suspect.kernel}` fails: {outcome.unknown}.\nRun `repro doctor`.")
    case = kernel_of(suspect.case)
    audit = full_audit(case, Failure(sighting.kind, STAGE), runner)
    flaws = [format_flaw(case, flaw) for flaw in audit.flaws if flaw.sure]
    fact = (
        f"Launch {sighting.number} of `{suspect.kernel}` failed in the program, but in a process of its own "
        f"{outcome.unknown or 'it is right'}."
    )
    if flaws:
        advice = "The kernel is the likely cause: fix that line."
    else:
        advice = "It may depend on memory that is not among its arguments. Try compute-sanitizer on the program."
    return Inconclusive("\n".join([fact, *flaws, advice]))


def _describe_launch(suspect: Suspect, case: KernelCase, failure: Failure, timeout: float) -> Iterator[str]:
    launch = launch_of(case)
    if suspect.sighting:
        yield from _describe_sighting(suspect.sighting, suspect.kernel, launch.grid)
    if launch.ptxas:
        yield f"It needs ptxas {launch.ptxas}, which the program chose, so the script chooses it too."
    if failure.kind is Kind.HANG:
        yield f"The kernel was still running after {timeout:g} s. If it is only slow, raise --timeout."


def _describe_sighting(sighting: RecordedLaunch, kernel: str | None, replayed_grid: tuple[int, ...]) -> Iterator[str]:
    grid = sighting.grid or replayed_grid
    yield f"It is launch {sighting.number} of `{kernel}`, with grid {grid}."
    if grid != replayed_grid:
        yield f"What follows is of grid {replayed_grid}, which Triton's interpreter can finish."
    places = [f"{os.path.basename(file)}, line {line}" for file, line in sighting.model_lines]
    if len(places) > _LINES_NAMED:
        places = [*places[:_LINES_NAMED], "and more"]
    if places:
        yield f"Inductor generated it from {'; '.join(places)}."


def _describe_blame(diagnosed: _Diagnosed) -> Iterator[str]:
    name_line = functools.partial(place_of, diagnosed.case)
    diagnosis = diagnosed.diagnosis
    if hint := diagnosed.harmless_hint:
        yield f"{name_line(hint.line) or 'In the kernel'}: {hint.text}. But it fails with no hints too."
    yield from describe_diagnosis(diagnosis, name_line)
    if diagnosis.blame is Blame.UNKNOWN and diagnosis.controls:
        yield "The reduced kernel may settle it."


def _describe_other_kernels(suspect: Suspect, checked: Sequence[Checked]) -> Iterator[str]:
    others = {str(each.suspect.kernel) for each in checked if each.is_wrong and each.suspect.kernel != suspect.kernel}
    if others:
        yield f"Other kernels differ from their references too: {', '.join(sorted(others))}."
