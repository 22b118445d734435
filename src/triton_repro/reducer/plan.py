"""What goes into a reduction, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Case
from triton_repro.model.conclusion import Conclusion
from triton_repro.model.failure import Failure
from triton_repro.model.variation import Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import OutcomesByRelease
from triton_repro.reducer.search import Phase, Rules, Search
from triton_repro.system.saved import Progress


@dataclass(frozen=True)
class Reduced:
    job: Job  # with the rate of failure as the reduction measured it
    chain: Sequence[Case]  # from the start to the best
    failure: Failure | None  # as a fresh process showed it; None if the best was not verified
    progress: Progress  # to forget once a complete bundle is safe on disk
    complete: bool  # neither the budget nor Ctrl-C cut it short
    is_finished: bool  # the search ran to its end, and the best is not merely what it started with
    control: Variation | None  # under which both the original and the best compile
    rounds: Mapping[type, int]  # by type of program
    other_failures: Sequence[tuple[Case, Failure]]  # that candidates met: the first case for each
    nearby: OutcomesByRelease  # what the controls have learned on other releases
    has_stopped_early: bool = False  # since more time would have bought almost nothing
    seconds_in_rounds: float | None = None  # the slowest probe of each round, and our own work between them

    @property
    def best(self) -> Case:
        return self.chain[-1]


def conclude_plainly(reduced: Reduced) -> Conclusion:
    """Ship the best case as it is."""
    return Conclusion(reduced.best, reduced.chain[0])


@dataclass(frozen=True)
class Plan:
    """How to reduce one problem."""

    starts: Sequence[Case]  # all show it; the search begins with the last, and can fall back on the others
    phases: Sequence[Phase]  # they run again after each walk back
    rules: Rules
    has_controls: bool = False  # the result is checked for flakiness, and on the releases nearby
    present: Callable[[Search, Case], Case] = lambda _, case: case  # the form in which a case is verified and ships
    guard: Callable[[Case], bool] = lambda _: True  # a check of the result that is too slow for every candidate
    conclude: Callable[[Reduced], Conclusion] = conclude_plainly
