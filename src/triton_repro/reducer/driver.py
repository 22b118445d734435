"""Takes any stages through the same steps: go on from saved progress, reduce, save, verify, and walk back."""

from __future__ import annotations

import collections
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Failure
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.model.variation import Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Purpose
from triton_repro.reducer.engine import Reduction, narrow
from triton_repro.reducer.passes import Program
from triton_repro.reducer.paths import without_home_paths
from triton_repro.system.saved import Progress
from triton_repro.system.tasks import Task

_CHECKS_AT_ONCE = 3  # of a problem that lasts; each may take gigabytes
_START_SECONDS = 3.0  # of a fresh process
_STALL_ANSWERS, _STALL_SHARE = 200, 0.9  # an extra case is left as it is once that many answers leave that much of it

DriverStep = Callable[["Driver"], None]


@dataclass(frozen=True)
class Plan:
    stages: Sequence[DriverStep]  # they run again after each walk back
    checks: Sequence[DriverStep] = ()  # they run once, after the stages
    patience: float = 1.0  # scales the goal's wait
    waits: float = math.inf  # for a problem that lasts: how many of those the whole search may take
    present: Callable[[Driver, Case], Case] = lambda _, case: case  # the form in which a case is verified and ships
    meanwhile: Callable[[Case], object] = lambda _: None  # starts other work on the result, beside a long check
    is_extra: bool = False  # the bundle's case is another, so this one is not worth a long search or check


@dataclass(frozen=True)
class Reduced:
    chain: Sequence[Case]  # from the start to the best
    failure: Failure | None  # as a fresh process showed it; None if the best was not verified
    control: Variation | None = None
    rounds: int | None = None  # of the source reduction
    is_finished: bool = True  # the search ran to its end, and did not have to fall back on its start


@dataclass(frozen=True)
class Given:
    """A case in the chain that no stage has read yet."""

    case: Case
    extent: str = ""


class Driver(Reduction[Any]):
    """Its chain holds the programs of all stages, so a walk back can cross from one to another."""

    def __init__(self, job: Job, plan: Plan, *cases: Case) -> None:
        """All `cases` show the problem. The search starts from the last, and can fall back on the others."""
        super().__init__(Given(cases[0]), job.oracle(Purpose.REDUCE, plan.patience))
        self.chain += map(Given, cases[1:])
        self.job, self._plan, self._workspace = job, plan, job.workspace
        self.control: Variation | None = None
        self.overtime = 0.0  # until then, the budget does not stop the search
        self.verify = functools.cache(self._verify)
        self._ahead: dict[tuple[Case, float], Task[tuple[Case, Failure] | None]] = {}
        self._activity, self._has_resumed = "Reducing", False
        self._sizes: collections.deque[int] = collections.deque(maxlen=_STALL_ANSWERS)  # at the latest answers
        self._gates.append(lambda program: job.goal.accepts(program.case))
        progress = Progress(job.goal.to_save(cases[0]), job.finding.triton.version, job.finding.failure.signature)
        self._progress = self._workspace.enter_context(progress.held())
        job.on_success.append(progress.forget)
        # What lasts is seen only by waiting, so time is kept for the last check.
        self._wait, self._lasts = job.goal.wait(job.finding.timeout, plan.patience), job.goal.lasts(job.finding.timeout)
        if isinstance(cases[0], IrCase):  # it falls in halves, and small wins of other passes would take their turn
            self.attempts_after_a_win = 0
        elif self._lasts:  # each further win costs a wait
            self.attempts_after_a_win = 1
        self._end = time.monotonic() + plan.waits * self._wait if self._lasts else math.inf

    @property
    def case(self) -> Case:
        case: Case = self.best.case
        return case

    def drive(self) -> Reduced:
        try:
            self._resume()
            self.reduce()
            for check in self._plan.checks:
                check(self)
        except (OutOfTime, KeyboardInterrupt) as cause:
            if isinstance(cause, KeyboardInterrupt) or time.monotonic() < self._end:
                self.job.cut_short(cause)
        self.job.other_failures = {**self.oracle.other_failures, **self.job.other_failures}
        has_ended = self.job.complete
        reduced = self._last_verified()
        fell_back = len(reduced.chain) == 1 and self.case != self.chain[0].case
        return replace(reduced, is_finished=has_ended and not (fell_back and self._lasts))

    def reduce(self) -> None:
        for stage in self._plan.stages:
            stage(self)

    def read(self, program: Program, activity: str, look: Callable[[], Outcome] | None = None) -> None:
        """The best case, or an equivalent, as a stage sees it. `look` is cheaper than a probe, and tells as much."""
        self._activity = activity
        self.tick()
        self.rounds[type(program)] += 1
        outcome = Task(look).result(self.tick) if look else self.oracle.answer(program.case, self.tick).outcome
        program = program.learn(outcome) or program
        self.chain[len(self.chain) - (program.case == self.case) :] = [program]
        self.forget_rejections()
        self._sizes.clear()
        if self._has_resumed:
            self._has_resumed = False
            self._workspace.listener.say(f"Going on from an earlier run, at {program.extent}.")

    def hold_to(self, holds: Callable[[Case], object]) -> None:
        """Walks back to a case for which `holds` is true, and goes on only through such cases."""
        self.walk_back(lambda program: holds(program.case))
        self.reduce()

    def verify_ahead(self) -> None:
        """Beside the other checks, which seldom change the result."""
        if self.job.runner.jobs > 1:
            task = self._ahead[self.case, self.job.finding.rate] = Task(self._in_a_fresh_process, self.case)
            self._workspace.callback(task.cancel)

    def accept(self, program: Any) -> None:
        super().accept(program)
        self._progress.save(self.job.goal.to_save(program.case))

    def observe(self, pass_name: str, candidate: Any, answer: Answer, has_won: bool) -> None:
        self._sizes.append(size := (candidate if has_won else self.best).size[0])
        if self._plan.is_extra and len(self._sizes) == _STALL_ANSWERS and size > _STALL_SHARE * self._sizes[0]:
            self._end = 0.0
            raise OutOfTime

    def tick(self) -> None:
        workspace, now = self._workspace, time.monotonic()
        counts = [self.best.extent, f"{workspace.probes:,} probes", f"{workspace.seconds:.0f} s"]
        workspace.listener.working(self._activity, ", ".join(filter(None, counts)))
        if now >= self._end:
            raise OutOfTime
        if now >= self.overtime:
            workspace.check_the_clock(self._lasts and self._lasts + _START_SECONDS + self._wait)

    def _resume(self) -> None:
        if (saved := self._progress.load()) and self._workspace.has_time():
            case = self.job.goal.from_saved(saved)
            if self.oracle.shows(case) and self.job.goal.accepts(case):
                self.chain.append(Given(case))
                self._has_resumed = True

    def _last_verified(self) -> Reduced:
        cases = [program.case for program in self.chain]
        if self._lasts and self._plan.is_extra:
            del cases[1:-1]
        # A short wait shows only that a case is slow, so without a check we fall back on the first.
        good, verified = 0 if self._lasts else len(cases) - 1, None
        try:
            self._afford_a_check()
            if self._lasts:
                self._plan.meanwhile(cases[-1])
            # The last nearly always holds, and checks beside it would only take its core.
            if is_slow := self._lasts and len(cases) > 1 and not self.verify(cases[-1]):
                self._afford_a_check()
            for good in narrow(cases, self.verify, min(self.job.runner.jobs, _CHECKS_AT_ONCE) if is_slow else 1):
                verified = self.verify(cases[good]) if good else None
                if good < len(cases) - 1:
                    self._afford_a_check()
            verified = verified or (None if self._plan.is_extra else self.verify(cases[0]))
        except (OutOfTime, KeyboardInterrupt) as cause:
            self.job.cut_short(cause)
        best, failure = verified or (cases[good], None)
        return Reduced([*cases[:good], best], failure, self.control)

    def _afford_a_check(self) -> None:
        if self._lasts:
            self._workspace.check_the_clock(self._lasts + _START_SECONDS)

    def _verify(self, case: Case) -> tuple[Case, Failure] | None:
        how_long = f"it must last {self._lasts:g} s" if self._lasts else ""
        what = "the IR" if isinstance(case, IrCase) else "repro.py"
        self._workspace.listener.working(f"Verifying {what} in a fresh process", how_long)
        ahead = self._ahead.pop((case, self.job.finding.rate), None)  # the script states the rate
        return ahead.result() if ahead else self._in_a_fresh_process(case)

    def _in_a_fresh_process(self, case: Case) -> tuple[Case, Failure] | None:
        # The user's own case need only last the timeout. Ours must leave no doubt on a faster machine.
        seconds = self.job.finding.timeout if self._lasts and case == self.chain[0].case else self._lasts
        case = without_home_paths(self._plan.present(self, case), self._shows_it)
        failure = self.job.verify(case, seconds, ships=not self._plan.is_extra)
        return (case, failure) if failure else None

    def _shows_it(self, case: Case) -> bool:
        """Ask an oracle of its own, since the search's takes a case with known IR to end as that IR did."""
        return self.job.oracle(Purpose.REDUCE, self._plan.patience).shows(case)


def allow_for_flakiness(driver: Driver) -> None:
    """If the failure turns out to be flaky, no earlier pass counts."""
    if driver.job.turns_out_flaky(driver.case):
        driver.oracle = driver.job.oracle(Purpose.REDUCE)
        driver.forget_rejections()
        driver.reduce()


def keep_verified(driver: Driver) -> None:
    """A memory bug may need the heap of a fork. Then every step is checked in a fresh process."""
    if not driver.verify(driver.case) and driver.verify(driver.chain[0].case):
        driver.hold_to(driver.verify)
