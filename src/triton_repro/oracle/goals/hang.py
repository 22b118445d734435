"""The compile does not end in time.

Every win of a search costs the whole wait, so a search waits less than the timeout. It may thus slide to a kernel
that is only slow, and nothing that it finds counts until it has outlasted the timeout in a fresh process.
"""

import math
from dataclasses import replace

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Kind, Lap, Verdict
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner, StopPoint

_WAIT_SHARE = 1 / 15
_MARGIN = 1.25  # the CPU time of one compile varies from run to run
_WAIT_LEAST = 2.0
_WAIT_LEAST_WITH_A_CONTROL = 1.0
_TIMES_THE_CONTROL = 4
_STUCK_SHARE = 0.75


class Hang(Goal):
    kinds = (Kind.HANG,)
    is_quick = False
    needs_the_work = needs_stores = True
    needs_masks = False
    _control = math.inf  # the seconds in which the latest slow candidate got to the slow place

    def wait(self, timeout: float, scale: float) -> float:
        return min(timeout, scale * max(_WAIT_LEAST, timeout * _WAIT_SHARE))

    def try_candidate(self, runner: Runner, case: Case, request: Request) -> Outcome:
        """One that gets past the place where the original was slowest is rejected there and then.

        All that comes before that place is a control: a kernel that is quick there needs less of a wait.
        """
        if (slowest := self.failure.slowest) is None:
            return self.probe(runner, case, request)
        place, longest = _place_of(slowest), request.timeout or runner.limits.timeout
        short = max(_WAIT_LEAST_WITH_A_CONTROL, (_TIMES_THE_CONTROL + 1) * self._control)
        for wait in [short, longest] if short <= longest / 2 else [longest]:
            outcome = self.probe(runner, case, replace(request, timeout=wait, stop_after=place))
            if not outcome.facts.timed_out:
                break
            self._control = next((lap.began for lap in outcome.facts.laps[-1:] if _place_of(lap) == place), math.inf)
            if _TIMES_THE_CONTROL * self._control <= wait:
                break
        return outcome

    def is_spread(self, seen: Failure) -> bool:
        return seen.slowest is not None and seen.slowest.share < _STUCK_SHARE

    def is_same(self, seen: Failure) -> bool:
        return self.compare(seen) is Verdict.SAME

    def compare(self, seen: Failure) -> Verdict:
        """Which stage a slow compile has reached depends on the wait and on the machine."""
        return Verdict.SAME if seen.kind is Kind.HANG and seen.stage != STAGE else Verdict.OTHER

    def lasts(self, timeout: float) -> float:
        return _MARGIN * timeout

    @property
    def common_headline(self) -> str:
        """Another kernel may be slowest in another pass."""
        return "Hang in the compiler"

    def details(self, timeout: float | None) -> list[str]:
        return [f"The compile was still going after {timeout:g} s of CPU time."] if timeout else []

    @property
    def search_words(self) -> list[str]:
        return ["compile", "hang"]


def _place_of(lap: Lap) -> StopPoint:
    return StopPoint(lap.stage, lap.binding, lap.occurrence)
