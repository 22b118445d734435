"""From the columns of a scan to its problems, by bug and not by test, and to what changed between Tritons."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.kinds import compare, kind_of, words_for
from triton_repro.scan.column import CAUGHT, Column, Hit
from triton_repro.scan.novelty import Age, broken_tests, gaps_with_age, problem_hits
from triton_repro.scan.summary import Cell, Change, Excused, Problem, Run, Scan, Seen

_UNSUPPORTED = re.compile(r"(?i)unsupported|not (?:yet )?(?:be )?support|only support|requires? (?:\.target|sm_?\d)")
_CATEGORIES = {Kind.RESOURCES: "limit", Kind.CONDITION: "condition", Kind.FRONTEND: "error"}
_LEAST_SECONDS, _LEAST_RATIO = 0.5, 1.5  # a smaller change of compile time may be noise


@dataclass
class Group:
    """The failures that are one problem."""

    failure: Failure
    hits: list[tuple[Column, Hit, Age]] = field(default_factory=list)

    def has(self, wanted: Age) -> bool:
        return any(age is wanted for _, _, age in self.hits)

    def takes(self, column: Column, hit: Hit) -> bool:
        """ptxas quotes the operands of the instruction that it refuses, and one kernel's tests go through them all."""
        if compare(self.failure, hit.failure) is Verdict.SAME:
            return True
        first, first_hit, _ = self.hits[0]
        is_one_kernel = first.recording.compiles[first_hit.key].kernel == column.recording.compiles[hit.key].kernel
        ours, theirs = (re.sub(r"'[^']*'", "", each.signature) for each in (self.failure, hit.failure))
        return self.failure.kind is hit.failure.kind is Kind.PTXAS and is_one_kernel and ours == theirs


def group_failures(columns: Sequence[Column]) -> list[Group]:
    """The first Triton's columns come first. New problems lead the result, and then those with more tests."""
    by_scope: dict[object, list[Group]] = collections.defaultdict(list)
    by_compile: dict[object, Group] = {}
    for column in columns:
        for hit, age in problem_hits(column):
            each, failure = column.recording.compiles[hit.key], hit.failure
            twin = column.recording.target, each.identity, hit.is_condition
            scope: object = None  # failures of another scope are another problem, however alike
            if kind_of(
                failure
            ).is_a_property:  # so an upgrade that makes one more config too large is not lost among old ones
                scope = each.module, each.kernel, age
            elif _says_nothing_of_its_cause(failure, column.results[hit.key].errors):
                scope = each.module, each.kernel
            # Between releases a crash may move a little. If it is the same compile too, that settles the doubt.
            group = by_compile.get(twin)
            if group is None or group.failure.kind != failure.kind or compare(failure, group.failure) is Verdict.OTHER:
                group = next((it for it in by_scope[scope] if it.takes(column, hit)), None)
            if group is None:
                by_scope[scope].append(group := Group(failure))
            group.hits.append((column, hit, age))
            by_compile.setdefault(twin, group)
    groups = (group for its in by_scope.values() for group in its)
    return sorted(groups, key=lambda it: (not it.has(Age.NEW), -len({hit.test for _, hit, _ in it.hits})))


def summarize(columns: Sequence[Column], groups: Sequence[Group], compiled: int) -> Scan:
    first = columns[0].compiler.name
    runs = [
        Run(*_place(it), it.compiler.name if it.is_own else first, len(it.results), list(it.recording.tests))
        for it in columns
    ]
    excused = [row for column in columns for row in _excused(column)]
    return Scan(
        targets=list({run.target: None for run in runs}),
        tritons=list({run.triton: None for run in runs}),
        runs=runs,
        problems=[*map(_problem, groups), *broken_tests(columns)],
        changes=sorted(_changes(columns), key=_size, reverse=True),
        gaps=[gap for column in columns for gap in gaps_with_age(column)],
        excused=sorted(excused, key=lambda row: row.why != CAUGHT),  # nobody planned for those, so they lead
        matrix=_matrix(columns, groups),
        compiled=compiled,
    )


def _problem(group: Group) -> Problem:
    is_new = group.has(Age.NEW)
    may_be_new = not is_new and group.has(Age.UNKNOWN)
    return Problem(group.failure.stored, _category(group.failure), is_new, _seen(group), may_be_new=may_be_new)


def _says_nothing_of_its_cause(failure: Failure, errors: Sequence[str]) -> bool:
    """A crash with neither message nor stack, a hang, or a kernel's own `static_assert`."""
    is_vague = (failure.generic or not failure.message) and failure.frame is None
    return is_vague or failure.message.startswith("CompileTimeAssertionFailure") or "NameError" in errors


def _category(failure: Failure) -> str:
    if failure.kind not in (Kind.CONDITION, Kind.ASSERTION) and _UNSUPPORTED.search(failure.message):
        return "unsupported"
    return _CATEGORIES.get(failure.kind, "crash")


def _place(column: Column) -> tuple[str, str]:
    return column.recording.target.name, column.compiler.name


def _seen(group: Group) -> list[Seen]:
    rows: dict[object, list[tuple[Column, Hit, Age]]] = collections.defaultdict(list)
    for column, hit, age in group.hits:
        each = column.recording.compiles[hit.key]
        rows[each.module, each.kernel, each.target, column.compiler.name].append((column, hit, age))

    def seen(hits: list[tuple[Column, Hit, Age]]) -> Seen:
        column, key = hits[0][0], hits[0][1].key
        tests = list({hit.test: None for _, hit, _ in hits if hit.test})
        not_old = {hit.test for _, hit, age in hits if age is not Age.OLD}
        return Seen(
            column.recording.compiles[key].kernel,
            column.recording.target_of(key).name,
            column.compiler.name,
            tests=tests,
            compiles=list({it.recording.compiles[hit.key].label: None for it, hit, _ in hits}),
            messages=list(
                {dict(hit.failure.particulars).get("values") or hit.failure.message: 0 for _, hit, _ in hits}
            ),
            new_tests=list({hit.test: None for _, hit, age in hits if hit.test and age is Age.NEW}),
            place=_source_line(column, key),
            module=column.recording.compiles[key].module,
            old=not not_old,
            old_tests=[test for test in tests if test not in not_old],
        )

    return list(map(seen, rows.values()))


def _source_line(column: Column, key: str) -> str | None:
    line = column.results[key].line
    case = suspect.case if line and (suspect := column.recording.suspect(key)) else None
    if not (line and isinstance(case, KernelCase) and (origin := case.origins.get(line))):
        return None
    relative = os.path.relpath(origin.file)
    return f"{os.path.basename(origin.file) if relative.startswith('..') else relative}:{origin.line}"


def _changes(columns: Sequence[Column]) -> Iterator[Change]:
    before: dict[object, object] = {}
    for column in columns:
        for key, result in column.results.items():
            each = column.recording.compiles[key]
            if column.compiler is columns[0].compiler:
                # Where two compiles cannot be told apart, neither is compared.
                twin = column.recording.target, each.identity
                before[twin] = None if twin in before else result.measures
            elif isinstance(measures := before.get((column.recording.target, each.identity)), dict):
                for name in (name for name in measures if name in result.measures):
                    old, new = round(measures[name], 2), round(result.measures[name], 2)
                    is_clear = abs(new - old) >= _LEAST_SECONDS and max(old, new) >= _LEAST_RATIO * min(old, new)
                    if old != new and (name != "seconds" or is_clear):
                        target = column.recording.target_of(key).name
                        yield Change(each.kernel, target, column.compiler.name, name, old, new, each.label)


def _size(change: Change) -> tuple[float, float]:
    """Measures have different units, so the ratio comes first."""
    difference = abs(change.after - change.before)
    return difference / max(change.after, change.before), difference


def _excused(column: Column) -> list[Excused]:
    hits: dict[tuple[str, str], list[Hit]] = collections.defaultdict(list)
    for hit in column.hits():
        if hit.excuse:
            hits[column.recording.compiles[hit.key].kernel, hit.excuse].append(hit)
    rows = []
    for (kernel, why), its in hits.items():
        message = its[0].failure.message or words_for(its[0].failure).headline
        tests = list({hit.test: None for hit in its if hit.test})
        rows.append(Excused(kernel, *_place(column), why, message, len({hit.key for hit in its}), tests))
    return rows


def _matrix(columns: Sequence[Column], groups: Sequence[Group]) -> list[Cell]:
    numbers: dict[tuple[int, str], set[int]] = collections.defaultdict(set)
    for number, group in enumerate(groups, 1):
        for column, hit, _ in group.hits:
            numbers[id(column), hit.key].add(number)
    cells: dict[object, Cell] = {}
    for column in columns:
        for key, result in column.results.items():
            each = column.recording.compiles[key]
            place, problems = (each.kernel, *_place(column)), numbers.get((id(column), key), set())
            cell = cells.setdefault((each.module, place), Cell(*place, module=each.module))
            cell.compiles += 1
            cell.failing += bool(problems)
            cell.excused += bool(result.failure and not problems)
            cell.not_tried += bool(result.unknown)
            cell.problems = sorted({*cell.problems, *problems})
    return list(cells.values())
