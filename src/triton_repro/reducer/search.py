"""A reduction under way: it takes the phases in turn, keeps to the clock, and saves its progress."""

from __future__ import annotations

import collections
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle, describe_answer
from triton_repro.oracle.policy import REDUCE
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import Program
from triton_repro.system.saved import Progress
from triton_repro.system.tasks import Task

START_SECONDS = 3.0  # of a fresh process
# An extra case is left as it is once so many answers leave so much of it.
_STALL_ANSWERS = 200
_STALL_SHARE = 0.9
# With no budget, so is the bundle's own case. Answers are counted, and not seconds, so that any -j stops alike.
_LITTLE_GAIN_ANSWERS = 400
_LITTLE_GAIN_SHARE = 0.98

_log = logging.getLogger(__name__)

Phase = Callable[["Search"], None]


class SearchOver(OutOfTime):
    """The search has reached a limit of its own. Unlike the end of the budget, that leaves it complete."""


class _LittleGain(Exception):
    """More time in this phase would buy almost nothing."""


@dataclass(frozen=True)
class Rules:
    """What a candidate must meet, and how long the search may take."""

    goal: Goal  # it may ask more of a candidate than the job's goal does
    accepts: Callable[[Case], bool] = lambda _: True  # for a candidate that shows the problem
    patience: float = 1.0  # scales the wait for a hang
    waits: float = math.inf  # for a hang: how many of those the whole search may take
    check_seconds: float = 0.0  # that a check of the result takes beyond its compiles
    is_extra: bool = False  # the bundle's case is another, so this one is not worth a long search or check
    to_save: Callable[[Case], Case] = lambda case: case  # drops what lasts only as long as this run
    from_saved: Callable[[Case], Case] = lambda case: case  # puts that back


@dataclass(frozen=True)
class Given:
    """A case in the chain that no phase has read yet."""

    case: Case
    extent: str = ""


class Search(Reduction[Any]):
    """Its chain holds the programs of all phases, so a walk back can cross from one to another."""

    def __init__(self, job: Job, starts: Sequence[Case], phases: Sequence[Phase], rules: Rules) -> None:
        """All `starts` show the problem. The search begins with the last, and can fall back on the others."""
        self.job = job
        self.rules = rules
        super().__init__(Given(starts[0]), self.new_oracle())
        self.chain += map(Given, starts[1:])
        self.walk_back(lambda program: rules.accepts(program.case))
        self.overtime = 0.0  # until then, the budget does not stop the search
        progress = Progress(rules.to_save(starts[0]), job.finding.triton.version, job.finding.failure.signature)
        self.progress = job.context.cleanup.enter_context(progress.held())
        self._phases = phases
        self._activity = "Reducing"
        self._has_resumed = False
        self.has_stopped_early = False  # for too little gain
        self.slowest_of_round: dict[int, float] = {}  # the CPU seconds of one probe
        window = _STALL_ANSWERS if rules.is_extra else _LITTLE_GAIN_ANSWERS
        self._latest_sizes: collections.deque[int] = collections.deque(maxlen=window)
        self._end = math.inf
        seconds_to_verify = 2 * job.seconds_to_fail + START_SECONDS + rules.check_seconds
        self._reserved_seconds = max(0.0, seconds_to_verify - job.context.deadline.grace)
        if job.min_hang_seconds:
            wait = job.wait(rules.patience)
            self._end = time.monotonic() + rules.waits * wait
            # A hang is seen only by waiting, so time is kept for the last check.
            self._reserved_seconds = job.min_hang_seconds + START_SECONDS + wait
            self.attempts_after_a_win = 1  # each further win costs a wait
        if isinstance(starts[0], IrCase):
            self.attempts_after_a_win = 0  # IR falls in halves, and small wins of other passes would take their turn

    @property
    def case(self) -> Case:
        """Return the best case so far."""
        case: Case = self.best.case
        return case

    @property
    def cases(self) -> list[Case]:
        """List the accepted cases, from the start to the best."""
        return [program.case for program in self.chain]

    def new_oracle(self) -> Oracle:
        """Make an oracle for candidates that remembers nothing yet."""
        return replace(self.job, goal=self.rules.goal).oracle(REDUCE, self.rules.patience)

    def resume(self) -> None:
        """Go on from the best case of an earlier run, if there is one and it still shows the problem."""
        saved = self.progress.load()
        if saved is None or not self.job.context.deadline.has_time():
            return
        case = self.rules.from_saved(saved)
        if self.oracle.shows(case) and self.rules.accepts(case):
            self.chain.append(Given(case))
            self._has_resumed = True

    def reduce(self) -> None:
        """Run every phase."""
        for phase in self._phases:
            try:
                phase(self)
            except _LittleGain:
                self.has_stopped_early = True
                self._latest_sizes.clear()

    def end_by(self, end: float) -> None:
        """Let the search be over at this time of `time.monotonic`, at the latest."""
        self._end = min(self._end, end)

    def require(self, holds: Callable[[Case], object]) -> None:
        """Walk back to a case for which `holds` is true, and reduce again through such cases only."""
        self.walk_back(lambda program: holds(program.case))
        self.reduce()

    def allow_for_flakiness(self) -> None:
        """Measure how often the best case fails. If it is flaky, no earlier pass counts, so reduce again."""
        job = self.job.with_measured_rate(self.case)
        if job.finding.rate != self.job.finding.rate:
            self.job = job
            self.oracle = self.new_oracle()
            self.forget_rejections()
            self.reduce()

    def read(self, program: Program, activity: str, look: Callable[[], Outcome] | None = None) -> None:
        """Begin a phase with `program`, which is the best case, or an equivalent, as that phase sees it.

        The program learns its facts from a probe, or from `look`, which is cheaper and tells as much.
        """
        self._activity = activity
        self.tick()
        self.rounds[type(program)] += 1
        outcome = Task(look).result(self.tick) if look else self.oracle.answer(program.case, self.tick).outcome
        program = program.learn(outcome) or program
        if program.case == self.case:
            self.chain.pop()
        self.chain.append(program)
        self.forget_rejections()
        self._latest_sizes.clear()
        if self._has_resumed:
            self._has_resumed = False
            self.job.context.listener.say(f"Going on from an earlier run, at {program.extent}.")

    def accept(self, program: Any) -> None:
        super().accept(program)
        self.progress.save(self.rules.to_save(program.case))

    def observe(self, pass_name: str, candidate: Any, answer: Answer, *, has_won: bool) -> None:
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s proposes %s: %s", pass_name, candidate.extent, _describe_fate(answer, has_won=has_won))
        size = candidate.size[0] if has_won else self.best.size[0]
        self._latest_sizes.append(size)
        this_round = self.rounds.total()
        seconds = answer.outcome.facts.cpu_seconds
        self.slowest_of_round[this_round] = max(seconds, self.slowest_of_round.get(this_round, 0.0))
        if len(self._latest_sizes) != self._latest_sizes.maxlen:
            return
        if self.rules.is_extra and size > _STALL_SHARE * self._latest_sizes[0]:
            raise SearchOver
        if size > _LITTLE_GAIN_SHARE * self._latest_sizes[0] and not (has_won or self.job.context.deadline.has_budget):
            raise _LittleGain

    def tick(self) -> None:
        context = self.job.context
        counts = [self.best.extent, f"{context.runners.probes:,} tries", f"{context.deadline.seconds_used:.0f} s"]
        context.listener.working(self._activity, ", ".join(filter(None, counts)))
        now = time.monotonic()
        if now >= self._end:
            raise SearchOver
        if now >= self.overtime:
            context.deadline.check(self._reserved_seconds)


def _describe_fate(answer: Answer, *, has_won: bool) -> str:
    """Say, for the debug log, why a candidate won or lost."""
    if has_won:
        return "it wins"
    if answer.verdict is Verdict.SAME:
        return "it loses: it shows the problem, but is no smaller once read, or fails a control"
    if answer.verdict is Verdict.OK:
        return "it loses: the problem is gone"
    return f"it loses: {describe_answer(answer)}"
