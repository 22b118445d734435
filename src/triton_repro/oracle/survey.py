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
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Answer, Evidence, Facts, Outcome, Subject
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals import goal_of
from triton_repro.oracle.oracle import RATE_MARGIN, Oracle, Purpose, tries_for
from triton_repro.runners.runner import Limits, Request, Runner
from triton_repro.runners.workspace import runner_type

_MISS_CHANCE = 0.001  # that a compiler with a flaky bug is taken for a good one
_MOST_TRIES = 100
_DETAIL_LIMIT = 200


@dataclass(frozen=True)
class Question:
    """It may cross a network, to a cluster's worker."""

    case: Case
    goal: Goal
    limits: Limits
    rate: float = 1.0  # the share of runs that fail
    original: Case | None = None  # the case before it was reduced
    is_reduced: bool = False
    least_tries: int = 1
    wait: float | None = None  # in place of the timeout
    # A failure may quote the source, so the words of a kernel that the bundle leaves out are withheld.
    is_private: bool = False  # `case` is such a kernel
    original_is_private: bool = True

    @property
    def tries(self) -> int:
        """How often the case must pass before a compiler counts as good."""
        if self.goal.takes_a_vote:
            return 1
        return max(self.least_tries, tries_for(self.rate, _MISS_CHANCE, _MOST_TRIES))

    @property
    def subject(self) -> Subject:
        if isinstance(self.case, IrCase):
            return Subject.IR
        return Subject.REDUCED if self.is_reduced else Subject.ORIGINAL

    def confidence(self, runs: int) -> float:
        """The chance that a compiler with the bug would have failed in that many runs, rounded down."""
        return min(math.floor((1 - (1 - RATE_MARGIN * self.rate) ** runs) * 10_000), 9_999) / 10_000

    def examine(
        self,
        runner: Runner,
        check_original: Container[Verdict] = (Verdict.OTHER,),
        tick: Callable[[], None] = lambda: None,
        known: Mapping[Case, Outcome] | None = None,
    ) -> Evidence:
        """The original runs too where the case gives one of `check_original`. What is `known` is not run again."""
        oracle, known = Oracle(runner, self.goal, Purpose.ELSEWHERE, self.tries, Request(self.wait)), known or {}

        def ask(case: Case) -> Answer:
            answer = oracle.judge(known[case]) if case in known else oracle.answer(case, tick)
            return replace(answer, outcome=replace(answer.outcome, facts=Facts()))  # they are large

        try:
            answer, of_original, withheld = ask(self.case), None, ""
            if self.original and (answer.verdict in check_original or self.original in known):
                of_original = ask(self.original)
        except BrokenToolchain as error:
            return self.unanswered("its Triton does not import: " + error.cause.split(": ", 1)[-1])
        if self.is_private:
            answer, withheld = _unquoted(answer), outcome_text(answer.outcome, "")
        if of_original and self.original_is_private:
            of_original, withheld = _unquoted(of_original), outcome_text(of_original.outcome, "")
        return Evidence(self.subject, answer, of_original, self.goal.success_with(type(runner)), withheld)

    def unanswered(self, reason: str) -> Evidence:
        return self.recalled(Outcome(unknown=reason.replace("\n", " ")))

    def recalled(self, outcome: Outcome) -> Evidence:
        return Evidence(self.subject, self.goal.judge(outcome), success=self.goal.success_with(runner_type(self.case)))


def outcome_text(outcome: Outcome, success: str) -> str:
    if (failure := outcome.failure) is None:
        return outcome.unknown or success
    text = goal_of(failure).in_one_line + (f": in {failure.frame}" if failure.frame and not failure.message else "")
    return text if len(text) <= _DETAIL_LIMIT else text[: _DETAIL_LIMIT - 3] + "..."


def _unquoted(answer: Answer) -> Answer:
    """Its kind and its place in Triton stay."""
    failure, unknown = answer.outcome.failure, answer.outcome.unknown
    bare = failure and replace(failure, message="", line=None, blames_kernel=failure.is_deliberate)
    return replace(
        answer, outcome=replace(answer.outcome, failure=bare, unknown=unknown and unknown.partition(": ")[0])
    )


def evidence_text(evidence: Evidence) -> str:
    whole = "the unreduced IR" if evidence.subject is Subject.IR else "the original kernel"
    remark = f" ({whole}; the reduced one fails in another way)" if evidence.original_stands_in else ""
    outcome = evidence.decisive.outcome
    return outcome_text(outcome, evidence.success) + f" ({outcome.remark})" * bool(outcome.remark) + remark


def release_row(version: str, evidence: Evidence) -> ReleaseRow:
    answer, stands_in = evidence.decisive, evidence.original_stands_in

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
