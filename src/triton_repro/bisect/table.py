"""Puts one question to many releases, and makes a table of their answers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_repro.bisect.followed import choose_failure
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.trial import Trial
from triton_repro.model.evidence import release_row
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.outcome import Evidence
from triton_repro.model.release_table import ReleaseTable, Row
from triton_repro.oracle.goals.table import goal_of
from triton_repro.oracle.survey import Question

_MOST_TELLING_FIRST = (Verdict.SAME, Verdict.OTHER, Verdict.UNKNOWN, Verdict.OK)
_CLEAR = (Verdict.SAME, Verdict.OK)


@dataclass(frozen=True)
class ReleaseSurvey:
    history: ReleaseHistory
    releases: Sequence[str]  # oldest first

    def ask(self, questions: Sequence[Question]) -> ReleaseTable:
        """Put the questions to each release. All are about one problem, or all about any problem."""
        found = self._examine(questions, self.releases)
        wanted = questions[0].failure
        if wanted is None:
            return self._follow_one_failure(questions, found)
        telling = [min(answers, key=_how_telling) for answers in found]
        return self._table(wanted, self._check_with_original(questions[0], telling))

    def _follow_one_failure(self, questions: Sequence[Question], found: Sequence[Sequence[Evidence]]) -> ReleaseTable:
        """Choose one of the failures that were found, and compare every release with it."""
        outcomes = [[evidence.answer.outcome for evidence in answers] for answers in found]
        chosen = choose_failure(outcomes)
        if chosen is None:
            worst = [min(of_release, key=lambda outcome: outcome.passed) for of_release in outcomes]
            return self._table(None, [_as_another_failure(questions[0].recalled(outcome)) for outcome in worst])
        question = replace(questions[chosen.case], goal=goal_of(chosen.failure))
        table = self._table(chosen.failure, [question.recalled(of_release[chosen.case]) for of_release in outcomes])
        return replace(table, reference=self.releases[chosen.release])

    def _check_with_original(self, question: Question, found: list[Evidence]) -> list[Evidence]:
        """Run the original where the outcome changes and on the newest release; if it disagrees, on all."""
        if question.original is None:
            return found
        clear = [index for index, evidence in enumerate(found) if evidence.decisive.verdict in _CLEAR]
        telling = set(clear[-1:])
        for before, after in itertools.pairwise(clear):
            if found[before].decisive.verdict is not found[after].decisive.verdict:
                telling |= {before, after}
        found = self._with_original(question, found, sorted(telling))
        if all(each.of_original.verdict is each.decisive.verdict for each in found if each.of_original):
            return found
        return self._with_original(question, found, clear)

    def _with_original(self, question: Question, found: list[Evidence], indexes: Sequence[int]) -> list[Evidence]:
        """Return `found`, with an answer of the original at each of `indexes`."""
        missing = [index for index in indexes if not found[index].of_original]
        again = self._examine([question], [self.releases[index] for index in missing], tuple(Verdict))
        newer = {index: answers[0] for index, answers in zip(missing, again, strict=True)}
        return [newer.get(index, evidence) for index, evidence in enumerate(found)]

    def _examine(
        self,
        questions: Sequence[Question],
        releases: Sequence[str],
        check_original: Sequence[Verdict] = (Verdict.OTHER,),
    ) -> list[Sequence[Evidence]]:
        """Return, for each release, its answer to each question."""
        if not releases:
            return []
        machines = self.history.machines
        trials = [Trial(self.history.triton_at(release), questions, check_original) for release in releases]
        found: dict[int, Sequence[Evidence]] = {}
        machines.listener.working("Compiling on each release", f"0 of {len(trials)}")
        for index, result in machines.run(trials):
            found[index] = result.evidence
            machines.listener.working("Compiling on each release", f"{len(found)} of {len(trials)}")
        return [found[index] for index in range(len(trials))]

    def _table(self, failure: Failure | None, evidence: Sequence[Evidence]) -> ReleaseTable:
        rows = [Row.of(row) for row in map(release_row, self.releases, evidence)]
        return ReleaseTable(rows, failure, subject=evidence[0].subject)


def _how_telling(evidence: Evidence) -> int:
    return _MOST_TELLING_FIRST.index(evidence.decisive.verdict)


def _as_another_failure(evidence: Evidence) -> Evidence:
    """Count a failure as `other`, for a table that follows none."""
    if evidence.answer.verdict is not Verdict.SAME:
        return evidence
    return replace(evidence, answer=replace(evidence.answer, verdict=Verdict.OTHER))
