"""Replays one launch without its program, and diagnoses it."""

from dataclasses import dataclass

from triton_repro.gpu.audit import full_audit
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.compare import SAMPLES
from triton_repro.gpu.controls import is_flaky
from triton_repro.gpu.diagnose import diagnose
from triton_repro.gpu.flaws import Flaw, FlawKind
from triton_repro.gpu.hints import without_hints
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.wording import format_flaw
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import REPEAT
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH, tries_for
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import retry

_FLAKY_TRIES = 50  # launches, for a fault or a hang that does not always show
_STEADY_AFTER = 2  # further launches that fault
_HIGHEST_RATE_OF_A_RACE = 0.9  # it can come out the same way twice
_MISS_CHANCE = 0.0005  # a candidate must show a wrong result three times
_MOST_TRIES = 100


@dataclass(frozen=True)
class Diagnosed:
    suspect: Suspect  # as it was recorded, but for its control
    case: KernelCase
    diagnosis: Diagnosis
    harmless_hint: Flaw | None = None  # it is false, but the launch fails without it too, so the case has no hints


def replay_and_diagnose(suspect: Suspect, runner: GpuRunner, context: Context) -> Diagnosed:
    """Diagnose a launch, and again without its hints if one is false but is not the cause. Raise if it is right."""
    context.listener.working("Replaying the launch")
    case, failure = _replay(suspect, runner)
    context.listener.working("Looking for a control, and checking the kernel")
    diagnosis = diagnose(case, failure, runner, context)
    false_hints = [flaw for flaw in diagnosis.audit.flaws if flaw.kind is FlawKind.HINT]
    if false_hints:
        plain = without_hints(case)
        if plain != case and _fails_alike(plain, failure, runner):
            return Diagnosed(suspect, plain, diagnose(plain, failure, runner, context), false_hints[0])
    return Diagnosed(suspect, case, diagnosis)


def _replay(suspect: Suspect, runner: GpuRunner) -> tuple[KernelCase, Failure]:
    """Return the launch with as many tries as its failure needs, and that failure. Raise if it does not fail."""
    case = kernel_of(suspect.case)
    launch_again = _replay_wrong_result if launch_of(case).control else _replay_fault_or_hang
    case, outcome = launch_again(case, runner)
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
    case = _with_tries_for(rate, case) if rate < 1 else allowing_for_variation(case, runner)
    return case, outcome


def allowing_for_variation(case: KernelCase, runner: GpuRunner) -> KernelCase:
    """Mark a launch as flaky if its results differ from one time to the next, even if they are always wrong."""
    if is_flaky(case) or not runner.launch(with_launch(case, control=REPEAT), Request(repeat=SAMPLES)).failure:
        return case
    return _with_tries_for(_HIGHEST_RATE_OF_A_RACE, case)


def _with_tries_for(rate: float, case: KernelCase) -> KernelCase:
    return with_launch(case, tries=tries_for(rate, _MISS_CHANCE, _MOST_TRIES))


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
