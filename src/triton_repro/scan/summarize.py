"""Turns the columns and groups of a scan into the rows of its reports."""

import collections
import os
import re
from collections.abc import Hashable, Iterable, Sequence

from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import words_for
from triton_repro.scan.changes import find_changes
from triton_repro.scan.column import Column
from triton_repro.scan.coverage import coverage_of, trimmed_tuners
from triton_repro.scan.events import NO_TEST
from triton_repro.scan.grouping import Group
from triton_repro.scan.hits import Hit, hits_in
from triton_repro.scan.novelty import Age, broken_tests, gaps_with_age
from triton_repro.scan.recording import Progress
from triton_repro.scan.summary import Category, Cell, NotCounted, Problem, Run, Scan, Seen, WhyNotCounted, distinct

# How Triton and ptxas say that they lack a feature.
_UNSUPPORTED = re.compile(r"(?i)unsupported|not (?:yet )?(?:be )?support|only support|requires? (?:\.target|sm_?\d)")


def summarize(columns: Sequence[Column], groups: Sequence[Group]) -> Scan:
    """Make the result of a scan. Its first problems are those of `groups`, in that order."""
    not_counted = [row for column in columns for row in _not_counted(column)]
    own_runs = [column.own_run for column in columns]
    return Scan(
        targets=distinct(column.target_name for column in columns),
        tritons=distinct(column.compiler.name for column in columns),
        runs=[_run(column, columns[0]) for column in columns],
        problems=[*map(_problem, groups), *broken_tests(columns)],
        changes=find_changes(columns),
        gaps=[gap for column in columns for gap in gaps_with_age(column)],
        # Nobody planned for the errors that were merely caught, so they come first.
        excused=sorted(not_counted, key=lambda row: row.why is not WhyNotCounted.CAUGHT),
        matrix=_matrix(columns, groups),
        compiled=len({(column.compiler.name, key) for column in columns for key in column.fresh}),
        coverage=coverage_of(own_runs),
        trimmed=trimmed_tuners(own_runs),
    )


def _run(column: Column, first: Column) -> Run:
    recorded_with = column.compiler if column.is_own else first.compiler
    tests = list(column.recording.tests)
    kernels = column.recording.kernels_by_test()
    idle = [test for test in column.recording.tests_that_are(Progress.ENDED) if test not in kernels]
    return Run(column.target_name, column.compiler.name, recorded_with.name, len(column.outcomes), tests, idle)


def _problem(group: Group) -> Problem:
    rows: dict[Hashable, list[tuple[Hit, Age]]] = collections.defaultdict(list)
    for hit, age in group.hits:
        rows[hit.compile.full_kernel_name, hit.compile.target, hit.column.compiler.name].append((hit, age))
    is_new = group.has(Age.NEW)
    return Problem(
        failure=group.failure.stored,
        category=_category(group.failure),
        new=is_new,
        seen=[_seen(hits) for hits in rows.values()],
        may_be_new=not is_new and group.has(Age.UNKNOWN),
    )


def _category(failure: Failure) -> Category:
    if failure.kind is Kind.CONDITION:
        return "condition"
    if failure.kind is Kind.RESOURCES:
        return "limit"
    if failure.kind is not Kind.ASSERTION and _UNSUPPORTED.search(failure.message):
        return "unsupported"
    return "error" if failure.kind is Kind.FRONTEND else "crash"


def _seen(hits_with_age: Sequence[tuple[Hit, Age]]) -> Seen:
    """Make the row of one kernel, for one target and Triton."""
    hits = [hit for hit, _ in hits_with_age]
    first = hits[0]
    tests = _tests_of(hits)
    not_old = {hit.test for hit, age in hits_with_age if age is not Age.OLD}
    return Seen(
        kernel=first.compile.kernel,
        target=first.column.recording.target_of(first.key).name,
        triton=first.column.compiler.name,
        tests=tests,
        compiles=distinct(hit.compile.label for hit in hits),
        messages=distinct(_values_or_message(hit.failure) for hit in hits),
        new_tests=_tests_of(hit for hit, age in hits_with_age if age is Age.NEW),
        place=_place_in_the_users_file(first),
        module=first.compile.module,
        old=not not_old,
        old_tests=[test for test in tests if test not in not_old],
    )


def _tests_of(hits: Iterable[Hit]) -> list[str]:
    return distinct(hit.test for hit in hits if hit.test != NO_TEST)


def _values_or_message(failure: Failure) -> str:
    """Return the values that made a condition true, or else the failure's message."""
    return dict(failure.particulars).get("values") or failure.message


def _place_in_the_users_file(hit: Hit) -> str | None:
    """Return `file:line` if the error points at a line of the kernel."""
    line = hit.failure.line
    if line is None:
        return None
    copy = hit.column.recording.copy_of(hit.key)
    if copy is None or not isinstance(copy.case, KernelCase):
        return None
    origin = copy.case.origins.get(line)
    if origin is None:
        return None
    path = os.path.relpath(origin.file)
    if path.startswith(".."):
        path = os.path.basename(origin.file)
    return f"{path}:{origin.line}"


def _not_counted(column: Column) -> list[NotCounted]:
    by_kernel_and_reason: dict[tuple[str, WhyNotCounted], list[Hit]] = collections.defaultdict(list)
    for hit in hits_in(column):
        if hit.why_not_counted:
            by_kernel_and_reason[hit.compile.kernel, hit.why_not_counted].append(hit)
    return [
        NotCounted(
            kernel=kernel,
            target=column.target_name,
            triton=column.compiler.name,
            why=why,
            message=hits[0].failure.message or words_for(hits[0].failure).headline,
            compiles=len({hit.key for hit in hits}),
            tests=_tests_of(hits),
        )
        for (kernel, why), hits in by_kernel_and_reason.items()
    ]


def _matrix(columns: Sequence[Column], groups: Sequence[Group]) -> list[Cell]:
    problems: dict[Column, dict[str, set[int]]] = {column: {} for column in columns}  # their numbers, by key
    for number, group in enumerate(groups, 1):
        for hit, _ in group.hits:
            problems[hit.column].setdefault(hit.key, set()).add(number)
    return [cell for column in columns for cell in _cells(column, problems[column])]


def _cells(column: Column, problems: dict[str, set[int]]) -> list[Cell]:
    """Make a cell for each kernel of the column."""
    keys_by_kernel: dict[tuple[str | None, str], list[str]] = collections.defaultdict(list)
    for key in column.outcomes:
        keys_by_kernel[column.recording.compiles[key].full_kernel_name].append(key)
    return [
        Cell(
            kernel=kernel,
            target=column.target_name,
            triton=column.compiler.name,
            compiles=len(keys),
            failing=sum(key in problems for key in keys),
            not_tried=sum(column.outcomes[key].unknown is not None for key in keys),
            problems=sorted({number for key in keys for number in problems.get(key, ())}),
            excused=sum(column.outcomes[key].failure is not None and key not in problems for key in keys),
            module=module,
        )
        for (module, kernel), keys in keys_by_kernel.items()
    ]
