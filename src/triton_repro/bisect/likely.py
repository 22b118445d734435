"""Ranks the commits of a range by what they have to do with a failure. It builds nothing, and proves nothing.

docs/benchmark.md says how often it is right. Measure again after a change of any weight.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from triton_repro.bisect.likely_changes import Change, read_texts
from triton_repro.bisect.likely_clues import ClueFinder, sources_of
from triton_repro.bisect.likely_lit import NewTest, lit_files_of, new_test_in
from triton_repro.model.bisect import Clue, RankedCommit, Sign
from triton_repro.model.case import Target
from triton_repro.model.failure import Failure
from triton_repro.toolchains.repository import Repository

MOST_LISTED = 5
_MOST_SOURCES_READ = 150  # files, of the commits that their names rank first
_MOST_TESTS_READ = 250

# Each counts once for a commit. Every file of the stack counts too, the innermost twice as much as a far one.
_WEIGHTS = {Sign.PASS_FILE: 1.0, Sign.LLVM: 1.0, Sign.PASS_IN_SUBJECT: 0.5, Sign.PASS_FOLDER: 0.25}
_DOUBLING = (Sign.FUNCTION, Sign.MESSAGE, Sign.OPERATION)
_SOUNDS_LIKE_A_FIX = re.compile(r"\b(?:fix|bug|crash|segfault|assert|revert)", re.IGNORECASE)
_CHANGES_NOTHING = re.compile(r"\bNFC\b", re.IGNORECASE)  # "no functional change"


@dataclass(frozen=True)
class Candidate:
    change: Change
    clues: Sequence[Clue]

    def has(self, sign: Sign) -> bool:
        return any(clue.sign is sign for clue in self.clues)

    def with_clues(self, more: Sequence[Clue]) -> Candidate:
        return replace(self, clues=[*self.clues, *more])


@dataclass(frozen=True)
class Ranking:
    """All the commits of a range, the likeliest first."""

    candidates: Sequence[Candidate]
    fixed: bool  # whether a fix is looked for
    lacks_contents: bool = False  # whether some files could not be read

    @classmethod
    def of(cls, candidates: Sequence[Candidate], *, fixed: bool, lacks_contents: bool) -> Ranking:
        ordered = sorted(candidates, key=lambda candidate: _merit(candidate, fixed=fixed), reverse=True)
        return cls(ordered, fixed, lacks_contents)

    def with_failing(self, tests: Collection[NewTest]) -> Ranking:
        """Rank anew, now that these tests were seen to fail as the kernel does."""
        candidates = [
            each.with_clues([Clue(Sign.TEST, test.path) for test in tests if test.commit == each.change.commit])
            for each in self.candidates
        ]
        return Ranking.of(candidates, fixed=self.fixed, lacks_contents=self.lacks_contents)

    def likely(self) -> list[RankedCommit]:
        """Return the first few, and only those with a clue."""
        with_clues = [each for each in self.candidates if each.clues]
        return [RankedCommit(each.change.commit, each.change.subject, each.clues) for each in with_clues[:MOST_LISTED]]


@dataclass(frozen=True)
class Ranker:
    repository: Repository
    failure: Failure
    target: Target
    fixed: bool
    may_fetch: bool  # contents of files, for a clone that lacks them

    def rank(self, changes: Sequence[Change]) -> Ranking:
        """Rank by the names of files, then read the diffs of the files that those point at."""
        finder = ClueFinder(self.failure, self.target)
        by_names = [Candidate(change, finder.in_names(change)) for change in changes]
        ranking = Ranking.of(by_names, fixed=self.fixed, lacks_contents=False)
        if not finder.has_use_for_diffs:
            return ranking
        files = [
            file
            for candidate in ranking.candidates
            for file in candidate.change.files
            if any(clue.path == file.path for clue in candidate.clues)
        ][:_MOST_SOURCES_READ]
        texts = read_texts(self.repository, files, may_fetch=self.may_fetch)
        by_diffs = []
        for candidate in ranking.candidates:
            read = [file for file in candidate.change.files if file in texts]
            clues = [clue for file in read for clue in finder.in_diff(file.path, texts[file])]
            by_diffs.append(candidate.with_clues(clues))
        return Ranking.of(by_diffs, fixed=self.fixed, lacks_contents=not texts.keys() >= set(files))

    def new_tests(self, ranking: Ranking) -> tuple[list[NewTest], Ranking]:
        """Return the new lit tests that run the failing pass, those of the likeliest commits first.

        The ranking that comes with them knows whether all could be read.
        """
        # A commit that changes only tests fixes nothing, though its test may fail.
        changes = [each.change for each in ranking.candidates if sources_of(each.change)]
        places = [(change.commit, file) for change in changes for file in lit_files_of(change)][:_MOST_TESTS_READ]
        files = [file for _, file in places]
        texts = read_texts(self.repository, files, may_fetch=self.may_fetch)
        found = [new_test_in(commit, file.path, texts[file]) for commit, file in places if file in texts]
        tests = [test for test in found if test and test.runs(self.failure.pass_name or "")]
        return tests, replace(ranking, lacks_contents=ranking.lacks_contents or not texts.keys() >= set(files))


def _merit(candidate: Candidate, *, fixed: bool) -> tuple[bool, float, float]:
    """Return what candidates are sorted by. Its last part orders those with no clue, whose tests may yet give one."""
    prior = _prior(candidate.change, fixed=fixed)
    return candidate.has(Sign.TEST), prior * _evidence(candidate), prior


def _evidence(candidate: Candidate) -> float:
    on_the_stack = sum(1 + 1 / clue.depth for clue in candidate.clues if clue.sign is Sign.FRAME_FILE)
    by_name = sum(weight for sign, weight in _WEIGHTS.items() if candidate.has(sign))
    return (on_the_stack + by_name) * math.prod(2 for sign in _DOUBLING if candidate.has(sign))


def _prior(change: Change, *, fixed: bool) -> float:
    """Weigh a commit with no regard to the failure. A large one touches the files of many stacks by chance."""
    prior = 1 / math.sqrt(max(len(sources_of(change)), 1))
    if fixed and _SOUNDS_LIKE_A_FIX.search(change.subject):
        prior *= 2
    if _CHANGES_NOTHING.search(change.subject):
        prior /= 2
    return prior
