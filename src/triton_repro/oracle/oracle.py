"""A Runner and a Goal. The only place with retries, waits, caching and running ahead."""

from __future__ import annotations

import collections
import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import TypeVar

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import PLAIN, Request, Runner
from triton_repro.system import tasks
from triton_repro.system.tasks import Task, in_parallel, retry

T = TypeVar("T")

RATE_MARGIN = 0.7  # a rate comes from a few dozen runs, and may be too high

_SAMPLES_FOR_A_RATE = 24


class Purpose(enum.Enum):
    REDUCE = enum.auto()  # OK means only that it got past the point of failure; a wait that runs out counts
    VARY = enum.auto()  # the same, but a wait that is shorter than the timeout proves nothing
    FINISH = enum.auto()  # OK means that every stage compiled
    REPORT = enum.auto()  # the same, and a failure has its pass's name
    ELSEWHERE = enum.auto()  # the same on any toolchain: failures are compared by name, and each try starts anew


def tries_for(rate: float, miss_chance: float = 0.02, most: int = 40) -> int:
    """How many runs must pass before we believe that a failure that shows so often is gone."""
    return 1 if rate == 1 else math.ceil(min(most, math.log(miss_chance) / math.log1p(-RATE_MARGIN * rate)))


class Oracle:
    def __init__(
        self,
        runner: Runner,
        goal: Goal,
        purpose: Purpose,
        tries: int = 1,
        request: Request = PLAIN,
        known: dict[Case, Answer] | None = None,
    ) -> None:
        """`known` keeps answers for other oracles that are like this one."""
        self.runner, self.goal, self.purpose, self.tries = runner, goal, purpose, tries
        self.other_failures: dict[object, tuple[Case, Failure]] = {}  # the first case for each
        self._stops_early = purpose in (Purpose.REDUCE, Purpose.VARY)
        self._request = replace(
            request,
            stop_after=goal.stop_after if self._stops_early else None,
            types=request.types or purpose is Purpose.REDUCE,
            detail=purpose in (Purpose.REPORT, Purpose.ELSEWHERE),
        )
        self._by_case, self._shares = ({}, False) if known is None else (known, True)
        self._by_ir: dict[object, dict[str, Outcome]] = collections.defaultdict(dict)

    def answer(self, case: Case, tick: Callable[[], None] = lambda: None) -> Answer:
        """With all its facts. `tick` is called while we wait, and may raise."""
        known = self._by_case.get(case)
        return known if known and known.verdict is Verdict.SAME else Task(self._answer, case).result(tick)

    def shows(self, case: Case) -> bool:
        return self._ask(case).result().verdict is Verdict.SAME

    def in_order(
        self,
        items: Iterable[T],
        case_of: Callable[[T], Case],
        tick: Callable[[], None] = lambda: None,
        cpu_seconds: float = math.inf,
    ) -> Generator[tuple[T, Answer], None, None]:
        """Answers in the order of `items`, until that much time is spent. Other cores run ahead."""
        # Beyond one for each core, a few wait in line, so that a slow run leaves no core idle.
        # Where a run may last, one that jumped the line would keep an earlier one waiting as long.
        jobs, lasts = self.runner.jobs, self.goal.lasts(self.runner.limits.timeout)
        answers = tasks.in_order(items, lambda item: self._ask(case_of(item)), jobs if lasts else 2 * jobs - 1, tick)
        with contextlib.closing(answers):
            for item, answer in answers:
                if answer.verdict is Verdict.OTHER and (other := answer.outcome.failure):
                    self.other_failures.setdefault(other.family, (case_of(item), other))
                yield item, answer
                if (cpu_seconds := cpu_seconds - answer.outcome.facts.cpu_seconds) <= 0:
                    return

    def failure_rate(self, case: Case, steady_after: int) -> float:
        """The share of runs that show the problem. If the first `steady_after` all do, that is taken to be all."""
        request = Request(stop_after=self.goal.stop_after)

        def sample(count: int) -> list[bool]:
            outcomes = in_parallel(
                lambda _: self.goal.probe(self.runner, case, request), range(count), self.runner.jobs
            )
            return [self.judge(outcome).verdict is Verdict.SAME for outcome in outcomes if not outcome.unknown]

        if not self.goal.is_quick or all(seen := sample(steady_after)):
            return 1.0
        seen += sample(_SAMPLES_FOR_A_RATE)
        return max(sum(seen), 1) / len(seen)

    def _ask(self, case: Case) -> Task[Answer]:
        known = self._by_case.get(case)
        return Task(lambda: known, at_once=True) if known else Task(self._answer, case)

    def _answer(self, case: Case) -> Answer:
        attempts = itertools.count(1)
        answer = retry(lambda: self._once(case, next(attempts)), self._is_final, self.tries)
        if self._stops_early:
            bare = Outcome(answer.outcome.failure, answer.outcome.unknown)  # facts are large, and serve only a winner
            self._by_case[case] = answer if answer.verdict is Verdict.SAME else Answer(answer.verdict, bare)
            if answer.verdict is not Verdict.UNKNOWN and (ir := answer.outcome.facts.ir_digest):
                self._outcomes_by_ir(case)[ir] = bare
        elif self._shares and answer.verdict is not Verdict.UNKNOWN:
            self._by_case[case] = answer
        return answer

    def _is_final(self, answer: Answer) -> bool:
        return answer.verdict is not Verdict.OK or answer.outcome.facts.ended == "known"

    def _once(self, case: Case, attempt: int) -> Answer:
        request = replace(self._request, known_ir=list(self._outcomes_by_ir(case)) if self._stops_early else None)
        if self.purpose is Purpose.REDUCE:
            outcome = self.goal.try_candidate(self.runner, case, request)
        elif self.purpose is Purpose.ELSEWHERE and attempt > 1:
            with self.runner.anew() as runner:
                outcome = self.goal.probe(runner, case, request)
            self.runner.probes += runner.probes
        else:
            outcome = self.goal.probe(self.runner, case, request)
        if outcome.facts.ended == "known":  # many edits leave the IR as it was
            outcome = replace(self._outcomes_by_ir(case)[outcome.facts.ir_digest or ""], facts=outcome.facts)
        waited = request.timeout or math.inf
        if outcome.facts.timed_out and waited < self.runner.limits.timeout and self.purpose is not Purpose.REDUCE:
            outcome = Outcome(unknown=f"still running after {waited:g} s", facts=outcome.facts)
        return replace(self.judge(outcome), tries=attempt)

    def judge(self, outcome: Outcome) -> Answer:
        goal = self.goal
        if outcome.failure and self.purpose is not Purpose.ELSEWHERE:
            return Answer(Verdict.SAME if goal.is_same(outcome.failure) else Verdict.OTHER, outcome)
        answer = goal.judge(outcome)
        # Symbols take a second, and a telling message needs none.
        is_clear = answer.verdict is Verdict.SAME and not goal.failure.generic
        return answer if is_clear or not outcome.failure else goal.judge(self.runner.with_symbols(outcome))

    def _outcomes_by_ir(self, case: Case) -> dict[str, Outcome]:
        return self._by_ir[case.target, case.options, case.environment]
