"""What a later Triton breaks. Each test and compile is compared with itself, whoever else has the same bug."""

import collections
import enum
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.kinds import compare, kind_of
from triton_repro.scan.column import Column
from triton_repro.scan.events import NO_TEST
from triton_repro.scan.gaps import Unseen, gaps_in
from triton_repro.scan.hits import Hit, failed_compiles, hits_in
from triton_repro.scan.recording import Halt, Progress, Recording
from triton_repro.scan.summary import COMMAND, Gap, Problem, Seen

# unittest's names for a module that it cannot import, and for a fixture, as in "setUpClass (module.Class)".
_UNITTEST_SCOPE = re.compile(r"(?:unittest\.loader\._FailedTest\.|\w+ \()([\w.]+)\)?")


class Age(enum.Enum):
    """How a failure compares with the first Triton."""

    OLD = enum.auto()
    NEW = enum.auto()
    UNKNOWN = enum.auto()  # the first Triton gave no answer for its compile


def hits_with_age(column: Column) -> Iterator[tuple[Hit, Age]]:
    """Yield each hit of `column` that counts, with its age."""
    before = _Before(column.first) if column.first else None
    for hit in hits_in(column):
        if hit.counts:
            yield hit, before.age_of(hit) if before else Age.OLD


class _Before:
    """What the first Triton did for one target. A condition that holds and a compile that fails are kept apart."""

    def __init__(self, first: Column) -> None:
        self._requested = {each.identity for each in first.recording.compiles.values()}
        self._unanswered = {each.identity for each, _ in first.unanswered()}
        self._failing_compiles: set[tuple[Hashable, bool]] = set()
        self._failing_tests: set[tuple[str, bool]] = set()
        self._failures: dict[Hashable, set[Failure]] = collections.defaultdict(set)  # by test and kernel
        for hit, _ in hits_with_age(first):
            self._failing_compiles.add((hit.compile.identity, hit.is_condition))
            self._failing_tests.add((hit.test, hit.is_condition))
            self._failures[hit.test, hit.compile.full_kernel_name].add(hit.failure)

    def age_of(self, hit: Hit) -> Age:
        """Call a failure old only if both its test and its compile had a problem with the first Triton."""
        if (hit.test, hit.is_condition) in self._failing_tests and self._compile_failed(hit):
            return Age.OLD
        return Age.UNKNOWN if hit.compile.identity in self._unanswered else Age.NEW

    def _compile_failed(self, hit: Hit) -> bool:
        if hit.compile.identity in self._requested:
            return (hit.compile.identity, hit.is_condition) in self._failing_compiles
        # A library may choose other constants for each Triton, and meet the same bug with both.
        if kind_of(hit.failure).is_a_property:
            return False
        failures = self._failures[hit.test, hit.compile.full_kernel_name]
        return any(compare(hit.failure, failure) is Verdict.SAME for failure in failures)


def gaps_with_age(column: Column) -> list[Gap]:
    """Return the gaps of `column`. One is new if it hides something that the first Triton showed."""
    before = _SeenBefore(column.first, column) if column.first else None
    gaps = []
    for gap in gaps_in(column):
        is_new = before is not None and gap.kind != "stopped" and before.is_hidden_by(gap)
        row = Gap(gap.kind, gap.name, column.target_name, column.compiler.name, gap.reason, is_new, tests=gap.tests)
        if place := gap.place:
            row = replace(row, file=_from_here(place.file), line=place.line, traceback=place.traceback)
        gaps.append(row)
    return gaps


def _from_here(file: str) -> str:
    """Return a path from the working folder, if the file is in there."""
    return file.removeprefix(os.getcwd() + os.sep)


class _SeenBefore:
    """What the first Triton's column showed, beside a later one."""

    def __init__(self, first: Column, later: Column) -> None:
        self._gap_names = {gap.name for gap in gaps_in(first)}
        self._kernels_before = _kernels_by_test(first.recording)
        self._kernels_now = _kernels_by_test(later.own_run)
        self._is_cut_short = later.own_run.halt is Halt.INTERRUPT
        self._lost_answers = _lost_answers(first, later)

    def is_hidden_by(self, gap: Unseen) -> bool:
        if gap.name not in self._gap_names:
            return True
        if gap.compile:  # other compiles may share its name, and so does its condition
            return gap.compile.identity in self._lost_answers
        return not self._is_cut_short and bool(self._kernels_before[gap.name] - self._kernels_now[gap.name])


def _lost_answers(first: Column, later: Column) -> set[Hashable]:
    """Return the compiles that gave an answer, or whose condition did, only with the first Triton."""
    lost: set[Hashable] = set()
    for before, now in [(first.outcomes, later.outcomes), (first.conditions, later.conditions)]:
        answered = {first.recording.compiles[key].identity for key, outcome in before.items() if not outcome.unknown}
        unanswered = {later.recording.compiles[key].identity for key, outcome in now.items() if outcome.unknown}
        lost |= answered & unanswered
    return lost


def _kernels_by_test(recording: Recording) -> dict[str, set[Hashable]]:
    """Return the kernels that each test came to. Those of the whole command are under COMMAND."""
    kernels: dict[str, set[Hashable]] = collections.defaultdict(set)
    for request in recording.requests:
        names = {recording.compiles[key].full_kernel_name for key in request.keys}
        kernels[request.test] |= names
        kernels[COMMAND] |= names
    return kernels


def broken_tests(columns: Sequence[Column]) -> list[Problem]:
    """Return a problem for each reason why tests fail only with a later Triton, though none of their compiles does."""
    rows: dict[str, list[Seen]] = collections.defaultdict(list)  # by reason
    for column in columns:
        tests_by_reason = collections.defaultdict(list)
        for test, reason in _newly_failing(column).items():
            tests_by_reason[reason].append(test)
        for reason, tests in tests_by_reason.items():
            row = Seen("", column.target_name, column.compiler.name, tests, messages=[reason], new_tests=tests)
            rows[reason].append(row)
    return [
        Problem(Failure(Kind.TEST, "test", reason).stored, "test", new=True, seen=seen) for reason, seen in rows.items()
    ]


def _newly_failing(column: Column) -> dict[str, str]:
    """Return the reason of each test that passes with the first Triton and fails with this one."""
    if column.first is None:
        return {}
    before = column.first.recording
    now = column.own_run
    failed_before = {*before.failed_tests(), *(hit.test for hit in failed_compiles(column.first))}
    has_a_problem = {hit.test for hit in failed_compiles(column)} if column.is_own else set()
    has_a_problem.update(request.test for request in now.requests if not column.unmade.isdisjoint(request.keys))
    reasons = {
        test: reason
        for test, reason in now.failed_tests().items()
        if test not in failed_before and test not in has_a_problem
    }
    command_breaks = before.run.exit_code == 0 and now.run.exit_code != 0 and now.halt is not Halt.INTERRUPT
    has_another_cause = bool(reasons) or NO_TEST in has_a_problem
    if command_breaks and not has_another_cause:
        return {COMMAND: f"The command {now.describe_exit_with_output()}"}
    # Any other test might fail with the first Triton too, for lack of a real GPU. It is only a gap.
    return {test: reason for test, reason in reasons.items() if _ran_to_its_end(test, before, now)}


def _ran_to_its_end(name: str, before: Recording, now: Recording) -> bool:
    """Return whether the first Triton came through a test, a fixture or the import of a module."""
    if match := _UNITTEST_SCOPE.fullmatch(name):
        ended = before.tests_that_are(Progress.ENDED)
        return any(f".{match[1]}." in f".{test}" and test not in before.stops for test in ended)
    if name in before.stops:  # it was skipped, or failed as its mark expects
        return False
    return name not in now.tests or before.tests.get(name) is Progress.ENDED
