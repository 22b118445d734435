"""One question on another toolchain: the one source of what `shrink`, `versions` and `bisect` say of a compiler."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace

import msgspec
from packaging.version import InvalidVersion, Version

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import kind_of, words_for
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Answer, Evidence, Facts, Outcome, Subject
from triton_repro.model.words import Words
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle, judge
from triton_repro.oracle.policy import ELSEWHERE, RATE_MARGIN, tries_for
from triton_repro.runners.runner import Limits, Runner

_MISS_CHANCE = 0.001  # that a compiler with a flaky bug is taken for a good one
_MOST_TRIES = 100
_DETAIL_LIMIT = 200


@dataclass(frozen=True)
class Question:
    """It may cross a network, to a cluster's worker."""

    case: Case
    goal: Goal | None  # None: any failure is the problem
    runner_type: type[Runner]
    limits: Limits
    rate: float = 1.0  # the share of runs that fail
    original: Case | None = None  # the case before it was reduced
    is_reduced: bool = False
    least_tries: int = 1
    wait: float | None = None  # in place of the timeout
    # A failure may quote the source, so the words of a kernel that the bundle leaves out are withheld.
    is_private: bool = False  # `case` is such a kernel
    original_is_private: bool = True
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
        withheld = ""
        try:
            answer = ask(self.case)
            if self.original and (answer.verdict in check_original or self.original in known):
                of_original = ask(self.original)
        except BrokenToolchain as error:
            return self.unanswered("its Triton does not import: " + error.cause.split(": ", 1)[-1])
        if self.is_private:
            withheld = outcome_text(answer.outcome, "")
            answer = _unquoted(answer)
        if of_original and self.original_is_private:
            withheld = outcome_text(of_original.outcome, "")
            of_original = _unquoted(of_original)
        return Evidence(self.subject, answer, of_original, self.success, withheld)

    def unanswered(self, reason: str) -> Evidence:
        return self.recalled(Outcome(unknown=reason.replace("\n", " ")))

    def recalled(self, outcome: Outcome) -> Evidence:
        return Evidence(self.subject, judge(self.failure, outcome), success=self.success)


def outcome_text(outcome: Outcome, success: str) -> str:
    failure = outcome.failure
    if failure is None:
        return outcome.unknown or success
    text = words_for(failure).in_one_line
    if failure.frame and not failure.message:
        text += f": in {failure.frame}"
    return text if len(text) <= _DETAIL_LIMIT else text[: _DETAIL_LIMIT - 3] + "..."


def _unquoted(answer: Answer) -> Answer:
    """Drop the words of an answer. Its kind and its place in Triton stay."""
    failure = answer.outcome.failure
    unknown = answer.outcome.unknown
    bare = failure and replace(failure, message="", line=None, blames_kernel=failure.is_deliberate)
    return replace(
        answer, outcome=replace(answer.outcome, failure=bare, unknown=unknown and unknown.partition(": ")[0])
    )


def evidence_text(evidence: Evidence) -> str:
    outcome = evidence.decisive.outcome
    text = outcome_text(outcome, evidence.success)
    if outcome.remark:
        text += f" ({outcome.remark})"
    if evidence.original_stands_in:
        whole = "the unreduced IR" if evidence.subject is Subject.IR else "the original kernel"
        text += f" ({whole}; the reduced one fails in another way)"
    return text


def release_row(version: str, evidence: Evidence) -> ReleaseRow:
    answer = evidence.decisive
    stands_in = evidence.original_stands_in

    def is_refusal(answer: Answer | None) -> bool:
        failure = answer.outcome.failure if answer and answer.verdict is Verdict.OTHER else None
        return failure is not None and failure.is_deliberate

    return ReleaseRow(
        version,
        answer.verdict,
        evidence_text(evidence),
        refused=is_refusal(answer),
        program=Subject.ORIGINAL if stands_in and evidence.subject is Subject.REDUCED else evidence.subject,
        original=evidence.of_original.verdict if evidence.of_original else None,
        reduced=evidence.answer.verdict if stands_in else None,
        original_refused=is_refusal(evidence.of_original),
    )


def merged_rows(*tables: Iterable[ReleaseRow]) -> list[ReleaseRow]:
    """Oldest first. A later table's row takes the place of an earlier one's, but for what only that ran."""
    rows: dict[Version, ReleaseRow] = {}
    for row in itertools.chain(*tables):
        with contextlib.suppress(InvalidVersion):
            old = rows.get(version := Version(row.version))
            if old and not row.original and row.program is not Subject.ORIGINAL:
                original = old.outcome if old.program is Subject.ORIGINAL else old.original
                refused = old.refused if old.program is Subject.ORIGINAL else old.original_refused
                rows[version] = msgspec.structs.replace(row, original=original, original_refused=refused)
            else:
                rows[version] = row
    return [rows[version] for version in sorted(rows)]
