"""The compile does not end in time.

Every win of a search costs the whole wait, so a search waits less than the timeout. It may thus slide to a kernel
that is only slow, and nothing that it finds counts until it has outlasted the timeout in a fresh process.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Kind, PassTiming
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner, StopPoint

_WAIT_SHARE = 1 / 15
_WAIT_LEAST = 2.0
_WAIT_LEAST_WITH_A_CONTROL = 0.5
_TIMES_THE_CONTROL = 4
_LATE_ARRIVAL = 1.5  # a candidate may take so much longer than the original to get to the slow place
_STUCK_SHARE = 0.75  # of the compile's time, in one place


def is_compile_hang(failure: Failure) -> bool:
    return failure.kind is Kind.HANG and failure.stage != STAGE


def search_wait(failure: Failure, timeout: float, patience: float) -> float:
    """Return the seconds that a search gives one run. Only a hang gets less than the timeout."""
    if not is_compile_hang(failure):
        return timeout
    return min(timeout, patience * max(_WAIT_LEAST, timeout * _WAIT_SHARE))


def is_slow_in_many_passes(failure: Failure) -> bool:
    """Return whether the time goes into all that the kernel does, so that less IR would not show the hang."""
    return failure.slowest is not None and failure.slowest.share < _STUCK_SHARE


@dataclass
class _Control:
    """The seconds in which the latest slow candidate got to the slow place."""

    seconds: float = math.inf


@dataclass(frozen=True, eq=False)
class StillSlow(Goal):
    """Tests the candidates of a reduction. One that gets past the original's slowest place is rejected there.

    All that comes before that place is a control: a kernel that is quick there needs less of a wait.
    """

    _control: _Control = field(default_factory=_Control, kw_only=True)

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        if self.failure.slowest is None:
            return runner.run(case, request)
        place = _place_of(self.failure.slowest)
        longest = request.timeout or runner.limits.timeout
        short = max(_WAIT_LEAST_WITH_A_CONTROL, (_TIMES_THE_CONTROL + 1) * self._control.seconds)
        waits = [short, longest] if short <= longest / 2 else [longest]
        for wait in waits:
            outcome = runner.run(case, replace(request, timeout=wait, stop_after=place))
            if not outcome.facts.timed_out:
                break
            self._control.seconds = _seconds_to_reach(place, outcome)
            if _TIMES_THE_CONTROL * self._control.seconds <= wait:
                break
        return outcome


@dataclass(frozen=True)
class Timing:
    """How a compile that was to stop after the slow place has spent its CPU seconds."""

    outcome: Outcome
    before: float = 0.0
    inside: float = 0.0  # 0 if it did not get there, or failed in another way


def time_the_slow_place(hang: Failure, runner: Runner, case: Case, request: Request) -> Timing:
    """Compile the case as far as the place in which `hang` was slowest."""
    assert hang.slowest is not None
    place = _place_of(hang.slowest)
    outcome = runner.run(case, replace(request, stop_after=place))
    facts = outcome.facts
    if not (outcome.passed or facts.timed_out):
        return Timing(outcome)
    whole = request.timeout if facts.timed_out and request.timeout else facts.cpu_seconds
    ends = [*(lap.began for lap in facts.laps[1:]), whole]
    inside = ((lap, end) for lap, end in zip(facts.laps, ends, strict=False) if _place_of(lap) == place)
    return next((Timing(outcome, lap.began, end - lap.began) for lap, end in inside), Timing(outcome))


@dataclass(frozen=True, eq=False)
class SlowWhenSmaller(StillSlow):
    """Tests each candidate at smaller sizes, where the slow place takes a fraction of a second."""

    scale: Callable[[Case], Case]
    seconds_before: float  # in which the original, at those sizes, gets to that place
    seconds_inside: float  # that a candidate must spend there

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        wait = _LATE_ARRIVAL * self.seconds_before + self.seconds_inside
        timing = time_the_slow_place(self.failure, runner, self.scale(case), replace(request, timeout=wait))
        outcome = timing.outcome
        if timing.inside >= self.seconds_inside:
            return _with_true_types(replace(outcome, failure=self.failure), runner, case, request)
        if outcome.facts.ended == "known":
            return _with_true_types(outcome, runner, case, request)
        if outcome.facts.timed_out:  # before that place
            return Outcome(facts=replace(outcome.facts, timed_out=False))
        if outcome.failure and outcome.failure.stage == "frontend":  # its sizes may no longer match each other
            return super().observe(runner, case, request)
        return outcome


def _with_true_types(scaled: Outcome, runner: Runner, case: Case, request: Request) -> Outcome:
    """Give the outcome at smaller sizes the types of the case itself, unless the front end refuses that."""
    true = runner.run(case, replace(request, stop_after=StopPoint("frontend")))
    if not (true.passed or true.facts.timed_out):
        return true
    return replace(scaled, facts=replace(scaled.facts, types=true.facts.types))


def _seconds_to_reach(place: StopPoint, outcome: Outcome) -> float:
    """Return when a run that timed out in `place` got there, or infinity if it timed out elsewhere."""
    laps = outcome.facts.laps
    return laps[-1].began if laps and _place_of(laps[-1]) == place else math.inf


def _place_of(lap: PassTiming) -> StopPoint:
    return StopPoint(lap.stage, lap.binding, lap.occurrence)
