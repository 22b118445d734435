"""Asks a runner whether cases have a goal's problem. It tries again, remembers answers, and runs ahead."""

from __future__ import annotations

import collections
import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import TypeVar

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import compare, is_same, kind_of, words_for
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.resources import held_to_limits
from triton_repro.oracle.policy import Policy
from triton_repro.runners.runner import Request, Runner
from triton_repro.system import tasks
from triton_repro.system.tasks import Task, in_parallel, retry

T = TypeVar("T")

_SAMPLES_FOR_A_RATE = 24

_log = logging.getLogger(__name__)


def judge(wanted: Failure | None, outcome: Outcome) -> Answer:
    """Say whether an outcome, from any toolchain, is the `wanted` failure. With none, any failure is."""
    if outcome.failure is None:
        return Answer(Verdict.OK if outcome.passed else Verdict.UNKNOWN, outcome)
    if wanted is None:
        return Answer(Verdict.SAME, outcome)
    replaces_a_crash = wanted.is_fatal and outcome.failure.is_a_clear_error
    return Answer(compare(wanted, outcome.failure), outcome, replaces_a_crash=replaces_a_crash)


class Oracle:
    def __init__(
        self, runner: Runner, goal: Goal | None, policy: Policy, known: dict[Case, Answer] | None = None
    ) -> None:
        """With no `goal`, any failure is the problem. `known` keeps answers for other oracles that are like this."""
        self.runner = runner
        self.other_failures: dict[object, tuple[Case, Failure]] = {}  # the first case for each
        self._goal = goal
        self._wanted = goal.failure if goal else None
        self._policy = policy
        self._request = replace(policy.request, stop_after=goal.stop_after if goal and policy.stops_early else None)
        self._shares_answers = known is not None
        self._by_case = {} if known is None else known
        self._by_ir: dict[object, dict[str, Outcome]] = collections.defaultdict(dict)

    def answer(self, case: Case, tick: Callable[[], None] = lambda: None) -> Answer:
        """Ask about one case, and return all the facts of its run. `tick` is called while we wait, and may raise."""
        known = self._by_case.get(case)
        if known and known.verdict is Verdict.SAME:  # only those are remembered with their facts
            return known
        return Task(self._answer, case).result(tick)

    def shows(self, case: Case) -> bool:
        return self._ask(case).result().verdict is Verdict.SAME

    def in_order(
        self,
        items: Iterable[T],
        case_of: Callable[[T], Case],
        tick: Callable[[], None] = lambda: None,
        cpu_seconds: float = math.inf,
    ) -> Generator[tuple[T, Answer], None, None]:
        """Yield answers in the order of `items`, until that much time is spent. Other cores run ahead."""
        answers = tasks.in_order(items, lambda item: self._ask(case_of(item)), self._runs_ahead(), tick)
        with contextlib.closing(answers):
            for item, answer in answers:
                if answer.verdict is Verdict.OTHER and (other := answer.outcome.failure):
                    self.other_failures.setdefault(other.family, (case_of(item), other))
                yield item, answer
                cpu_seconds -= answer.outcome.facts.cpu_seconds
                if cpu_seconds <= 0:
                    return

    def failure_rate(self, case: Case, steady_after: int) -> float:
        """Measure the share of runs that show the problem. If the first `steady_after` all do, it is taken to be 1."""
        request = Request(stop_after=self._request.stop_after)

        def sample(count: int) -> list[bool]:
            outcomes = in_parallel(lambda _: self._observe(self.runner, case, request), range(count), self.runner.jobs)
            return [self.judge(outcome).verdict is Verdict.SAME for outcome in outcomes if not outcome.unknown]

        if self._wanted and not kind_of(self._wanted).is_quick:
            return 1.0
        seen = sample(steady_after)
        if all(seen):
            return 1.0
        seen += sample(_SAMPLES_FOR_A_RATE)
        return max(sum(seen), 1) / len(seen)

    def judge(self, outcome: Outcome) -> Answer:
        """Say whether an outcome of this runner is the goal's problem."""
        if outcome.failure is None:
            return judge(self._wanted, outcome)
        if self._wanted is None:
            return judge(None, self.runner.with_symbols(outcome) if self._policy.any_toolchain else outcome)
        if not self._policy.any_toolchain:
            return Answer(Verdict.SAME if is_same(self._wanted, outcome.failure) else Verdict.OTHER, outcome)
        answer = judge(self._wanted, outcome)
        if answer.verdict is Verdict.SAME and not self._wanted.generic:
            return answer  # symbols take a second, and a telling message needs none
        return judge(self._wanted, self.runner.with_symbols(outcome))

    def _runs_ahead(self) -> int:
        """Return how many runs may be under way. A few wait in line, so that a slow run leaves no core idle."""
        if self._wanted and kind_of(self._wanted).hang_timeouts:
            return self.runner.jobs  # a hang that jumped the line would keep an earlier run waiting as long
        return 2 * self.runner.jobs - 1

    def _ask(self, case: Case) -> Task[Answer]:
        known = self._by_case.get(case)
        return Task(lambda: known, at_once=True) if known else Task(self._answer, case)

    def _answer(self, case: Case) -> Answer:
        attempts = itertools.count(1)
        answer = retry(lambda: self._try_once(case, next(attempts)), _is_final, self._policy.tries)
        self._remember(case, answer)
        return answer

    def _remember(self, case: Case, answer: Answer) -> None:
        is_known = answer.verdict is not Verdict.UNKNOWN
        if not self._policy.stops_early:
            if self._shares_answers and is_known:
                self._by_case[case] = answer
            return
        bare = Outcome(answer.outcome.failure, answer.outcome.unknown)  # facts are large, and serve only a winner
        self._by_case[case] = answer if answer.verdict is Verdict.SAME else Answer(answer.verdict, bare)
        if is_known and answer.outcome.facts.ir_digest:
            self._outcomes_by_ir(case)[answer.outcome.facts.ir_digest] = bare

    def _try_once(self, case: Case, attempt: int) -> Answer:
        known_ir = list(self._outcomes_by_ir(case)) if self._policy.stops_early else None
        request = replace(self._request, known_ir=known_ir)
        if self._policy.any_toolchain and attempt > 1:
            with self.runner.anew() as runner:
                outcome = self._observe(runner, case, request)
            self.runner.probes += runner.probes
        else:
            outcome = self._observe(self.runner, case, request)
        facts = outcome.facts
        if facts.ended == "known":  # many edits leave the IR as it was
            outcome = replace(self._outcomes_by_ir(case)[facts.ir_digest or ""], facts=facts)
        waited = request.timeout or math.inf
        if facts.timed_out and waited < self.runner.limits.timeout and not self._policy.short_wait_counts:
            outcome = replace(Outcome.no_answer(f"still running after {waited:g} s"), facts=facts)
        answer = replace(self.judge(outcome), tries=attempt)
        _log_probe(self.runner, answer)
        return answer

    def _observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        if self._goal:
            return self._goal.observe(runner, case, request)
        outcome = runner.run(case, request)
        return held_to_limits(case, outcome) if self._policy.counts_limits else outcome

    def _outcomes_by_ir(self, case: Case) -> dict[str, Outcome]:
        return self._by_ir[case.target, case.options, case.environment]


def describe_answer(answer: Answer) -> str:
    """Word an answer for the debug log."""
    outcome = answer.outcome
    reason = words_for(outcome.failure).in_one_line if outcome.failure else outcome.unknown
    return f"{answer.verdict.value} ({reason})" if reason else answer.verdict.value


def _is_final(answer: Answer) -> bool:
    """Return whether another try could not change the answer."""
    return answer.verdict is not Verdict.OK or answer.outcome.facts.ended == "known"


def _log_probe(runner: Runner, answer: Answer) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        seconds = answer.outcome.facts.cpu_seconds
        _log.debug("run with %s, try %d, %.2f s: %s", runner.name, answer.tries, seconds, describe_answer(answer))
