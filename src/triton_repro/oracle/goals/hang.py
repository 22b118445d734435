"""The compile does not end in time.

Every win of a search costs the whole wait, so a search waits less than the timeout. It may thus slide to a kernel
that is only slow, and nothing that it finds counts until it has outlasted the timeout in a fresh process.
"""

import math
from dataclasses import dataclass, field, replace

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Kind, PassTiming
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner, StopPoint

_WAIT_SHARE = 1 / 15
_WAIT_LEAST = 2.0
_WAIT_LEAST_WITH_A_CONTROL = 1.0
_TIMES_THE_CONTROL = 4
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

    _control: _Control = field(default_factory=_Control)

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


def _seconds_to_reach(place: StopPoint, outcome: Outcome) -> float:
    """Return when a run that timed out in `place` got there, or infinity if it timed out elsewhere."""
    laps = outcome.facts.laps
    return laps[-1].began if laps and _place_of(laps[-1]) == place else math.inf


def _place_of(lap: PassTiming) -> StopPoint:
    return StopPoint(lap.stage, lap.binding, lap.occurrence)
