"""One question on another toolchain: the one source of what `shrink`, `versions` and `bisect` say of a compiler."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import kind_of, words_for
from triton_repro.model.outcome import Answer, Evidence, Facts, Outcome, Subject
from triton_repro.model.words import Words
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle, judge
from triton_repro.oracle.policy import ELSEWHERE, RATE_MARGIN, tries_for
from triton_repro.runners.runner import Limits, Runner

_MISS_CHANCE = 0.001  # that a compiler with a flaky bug is taken for a good one
_MOST_TRIES = 100


@dataclass(frozen=True)
class Question:
    """Asks whether a case has a problem with some Triton. It is plain data, so it can be sent to a cluster's worker."""

    case: Case
    goal: Goal | None  # None: any failure is the problem
    runner_type: type[Runner]
    limits: Limits
    rate: float = 1.0  # the share of runs that fail
    original: Case | None = None  # the case before it was reduced
    is_reduced: bool = False
    least_tries: int = 1
    wait: float | None = None  # in place of the timeout
    case_is_original: bool = False  # the original has taken the place of the bundle's case
    redact: Callable[[Evidence], Evidence] | None = None  # for answers that will be shared; it must pickle
    counts_limits: bool = False  # with no goal: a kernel that does not fit has a problem too

    @property
    def failure(self) -> Failure | None:
        return self.goal.failure if self.goal else None

    @property
    def repeats_its_own_runs(self) -> bool:
        return self.failure is not None and kind_of(self.failure).repeats_its_own_runs

    @property
    def words(self) -> Words:
        """Word the problem that is asked for. Any failure is worded as a crash is."""
        return words_for(self.failure) if self.failure else Words("", "", "")

    @property
    def success(self) -> str:
        """Say what it means not to have the problem."""
        return self.words.success or self.runner_type.success

    @property
    def tries(self) -> int:
        """Return how often the case must pass before a compiler counts as good."""
        if self.repeats_its_own_runs:
            return 1
        return max(self.least_tries, tries_for(self.rate, _MISS_CHANCE, _MOST_TRIES))

    @property
    def subject(self) -> Subject:
        if isinstance(self.case, IrCase):
            return Subject.IR
        return Subject.REDUCED if self.is_reduced else Subject.ORIGINAL

    def confidence(self, runs: int) -> float:
        """Return the chance that a compiler with the bug would have failed in that many runs, rounded down."""
        return min(math.floor((1 - (1 - RATE_MARGIN * self.rate) ** runs) * 10_000), 9_999) / 10_000

    def examine(
        self,
        runner: Runner,
        check_original: Container[Verdict] = (Verdict.OTHER,),
        tick: Callable[[], None] = lambda: None,
        known: Mapping[Case, Outcome] | None = None,
    ) -> Evidence:
        """Run the case, and the original too if the case gives one of `check_original`. Nothing `known` runs again."""
        policy = replace(ELSEWHERE.using(tries=self.tries, wait=self.wait), counts_limits=self.counts_limits)
        oracle = Oracle(runner, self.goal, policy)
        known = known or {}

        def ask(case: Case) -> Answer:
            answer = oracle.judge(known[case]) if case in known else oracle.answer(case, tick)
            return replace(answer, outcome=replace(answer.outcome, facts=Facts()))  # they are large

        of_original = None
        try:
            answer = ask(self.case)
            if self.original and (answer.verdict in check_original or self.original in known):
                of_original = ask(self.original)
        except BrokenToolchain as error:
            return self.unanswered(f"its Triton does not import: {error.quoted or error.cause}")
        evidence = Evidence(self.subject, answer, of_original, self.success, self.case_is_original)
        return self.redact(evidence) if self.redact else evidence

    def unanswered(self, reason: str) -> Evidence:
        """Return the evidence of a Triton that could not be asked."""
        return self.recalled(Outcome(unknown=reason.replace("\n", " ")))

    def recalled(self, outcome: Outcome) -> Evidence:
        """Judge an outcome that is known already."""
        return Evidence(self.subject, judge(self.failure, outcome), success=self.success)
