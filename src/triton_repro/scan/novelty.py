"""What a later Triton breaks. Each test and compile is compared with itself, whoever else has the same bug."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.kinds import compare, kind_of
from triton_repro.scan.column import COMMAND, Column, Hit
from triton_repro.scan.recording import Recording
from triton_repro.scan.summary import Gap, Problem, Seen


class Age(enum.Enum):
    """How a failure compares with the first Triton."""

    OLD = enum.auto()
    NEW = enum.auto()
    UNKNOWN = enum.auto()  # the first Triton gave no answer for its compile


def problem_hits(column: Column) -> Iterator[tuple[Hit, Age]]:
    """Yield each failure of `column` that has no excuse, with its age."""
    before = _Before(column.first) if column.first else None
    for hit in column.hits():
        if not hit.excuse:
            yield hit, before.age_of(hit, column.recording) if before else Age.OLD


def gaps_with_age(column: Column) -> list[Gap]:
    """Return the gaps of `column`, and mark as new those that hide something which the first Triton showed."""
    if column.first is None:
        return list(column.gaps())
    old_names = {gap.name for gap in column.first.gaps()}
    kernels_before = _kernels_by_test(column.first.recording)
    kernels_now = _kernels_by_test(column.own_run)
    gaps = []
    for gap in column.gaps():
        ends_sooner = bool(kernels_before[gap.name] - kernels_now[gap.name])
        gaps.append(replace(gap, new=gap.name not in old_names or ends_sooner))
    return gaps


def broken_tests(columns: Sequence[Column]) -> list[Problem]:
    """Return a problem for each reason why tests fail only with a later Triton, though none of their compiles does."""
    problems: dict[str, Problem] = {}
    for column in columns:
        for reason, tests in _newly_failing(column).items():
            failure = Failure(Kind.TEST, "test", reason).stored
            problem = problems.setdefault(reason, Problem(failure, "test", new=True, seen=[]))
            place = column.recording.target.name, column.compiler.name
            problem.seen.append(Seen("", *place, tests, messages=[reason], new_tests=tests))
    return list(problems.values())


class _Before:
    """What the first Triton did for one target. A condition that holds and a compile that fails are kept apart."""

    def __init__(self, first: Column) -> None:
        compiles = first.recording.compiles
        answers = [*first.results.items(), *first.conditions.items()]
        self._asked = {each.identity for each in compiles.values()}
        self._unanswered = {compiles[key].identity for key, result in answers if result.unknown}
        self._failing_compiles: set[tuple[object, bool]] = set()
        self._failing_tests: set[tuple[str, bool]] = set()
        self._failures: dict[object, set[Failure]] = collections.defaultdict(set)  # by test and kernel
        for hit, _ in problem_hits(first):
            each = compiles[hit.key]
            self._failing_compiles.add((each.identity, hit.is_condition))
            self._failing_tests.add((hit.test, hit.is_condition))
            self._failures[hit.test, each.module, each.kernel].add(hit.failure)

    def age_of(self, hit: Hit, recording: Recording) -> Age:
        """Call a failure old only if both its test and its compile had a problem with the first Triton."""
        each = recording.compiles[hit.key]
        if each.identity in self._asked:
            compile_failed = (each.identity, hit.is_condition) in self._failing_compiles
        else:  # a library may choose other constants for each Triton, and meet the same bug with both
            compile_failed = _has_the_bug(self._failures[hit.test, each.module, each.kernel], hit.failure)
        if compile_failed and (hit.test, hit.is_condition) in self._failing_tests:
            return Age.OLD
        return Age.UNKNOWN if each.identity in self._unanswered else Age.NEW


def _has_the_bug(failures: set[Failure], wanted: Failure) -> bool:
    return not kind_of(wanted).is_a_property and any(compare(wanted, failure) is Verdict.SAME for failure in failures)


def _kernels_by_test(recording: Recording) -> dict[str, set[object]]:
    kernels: dict[str, set[object]] = collections.defaultdict(set)
    for ask in recording.asks:
        for key in ask.keys:
            each = recording.compiles[key]
            kernels[ask.test].add((each.module, each.kernel))
            kernels[COMMAND].add((each.module, each.kernel))
    return kernels


def _newly_failing(column: Column) -> dict[str, list[str]]:
    """Return the tests that fail with this Triton and not with the first, by their reason."""
    if column.first is None:
        return {}
    before = column.first.recording
    failed_before = {*before.failures(), *before.not_run(), *_tests_with_a_failed_compile(column.first)}
    has_a_problem = _tests_with_a_failed_compile(column) if column.is_own else set()
    reasons = {
        test: reason
        for test, reason in column.own_run.failures().items()
        if test not in failed_before and test not in has_a_problem
    }
    command_fails = before.run.exit_code == 0 and column.own_run.run.exit_code != 0
    if command_fails and not reasons and "" not in has_a_problem:  # otherwise a test or a compile may have ended it
        reasons[COMMAND] = f"The command {column.own_run.last_words}"
    tests = collections.defaultdict(list)
    for test, reason in reasons.items():
        tests[reason].append(test)
    return tests


def _tests_with_a_failed_compile(column: Column) -> set[str]:
    return {hit.test for hit in column.hits() if not (hit.excuse or hit.is_condition)}
