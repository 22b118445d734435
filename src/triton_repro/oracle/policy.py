"""How an Oracle asks: how far a compile goes, how failures are compared, and how often a case is tried."""

import math
from dataclasses import dataclass, replace

from triton_repro.runners.runner import PLAIN, Request

RATE_MARGIN = 0.7  # a rate comes from a few dozen runs, and may be too high


@dataclass(frozen=True)
class Policy:
    request: Request = PLAIN  # what each run notes, and how long it may take
    tries: int = 1  # how many runs must pass before the case counts as good
    stops_early: bool = False  # OK then means only that the case got past the point of failure
    short_wait_counts: bool = False  # a run that outlasts a wait that is shorter than the timeout is a hang
    any_toolchain: bool = False  # failures are compared by name, and each further try starts a new process
    counts_limits: bool = False  # with no goal: a kernel that does not fit has a problem too

    def using(self, *, tries: int = 1, wait: float | None = None, script: str | None = None) -> "Policy":
        """Return this policy with so many tries, another wait than the timeout, or a script in place of the case's."""
        return replace(self, tries=tries, request=replace(self.request, timeout=wait, script=script))


REDUCE = Policy(Request(types=True), stops_early=True, short_wait_counts=True)  # for the candidates of a reduction
VARY = Policy(stops_early=True)  # does this change avoid the failure?
FINISH = Policy()  # does every stage compile?
REPORT = Policy(Request(detail=True))  # the same, and a failure has its pass's name
ELSEWHERE = replace(REPORT, any_toolchain=True)  # the same, on another release or commit


def tries_for(rate: float, miss_chance: float = 0.02, most: int = 40) -> int:
    """Return how many runs must pass before we believe that a failure that shows so often is gone."""
    if rate == 1:
        return 1
    return math.ceil(min(most, math.log(miss_chance) / math.log1p(-RATE_MARGIN * rate)))
