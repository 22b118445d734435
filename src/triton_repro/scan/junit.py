"""The test cases of junit.xml."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from triton_repro.scan import wording
from triton_repro.scan.summary import COMMAND, Gap, NotCounted, Run, Scan, Seen

_MESSAGES_SHOWN = 10


@dataclass(frozen=True)
class Entry:
    """One thing to say of a test case."""

    case: str
    effect: Literal["failure", "skip", "note"]
    line: str
    failure_type: str = ""
    details: str = ""


@dataclass(frozen=True)
class JunitCase:
    name: str
    entries: Sequence[Entry]

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.effect == "failure"]

    @property
    def skipped(self) -> str | None:
        """Return why the case is skipped, or None if it passes or fails."""
        if self.failures:
            return None
        return next((entry.line for entry in self.entries if entry.effect == "skip"), None)

    @property
    def notes(self) -> list[str]:
        return [entry.line for entry in self.entries if entry.effect == "note"]


def cases_of(scan: Scan, run: Run) -> list[JunitCase]:
    """Return a case for each test. What has no test is named by its kernel, so that every problem and gap shows."""
    entries: dict[str, list[Entry]] = collections.defaultdict(list, {test: [] for test in run.tests})
    for entry in [*_problems(scan, run), *_gaps(scan, run), *_not_counted(scan, run)]:
        entries[entry.case].append(entry)
    if not entries:
        return [JunitCase(COMMAND, ())]
    return [JunitCase(name, its_entries) for name, its_entries in entries.items()]


def _problems(scan: Scan, run: Run) -> Iterator[Entry]:
    for number, problem in enumerate(scan.problems, 1):
        line = f"Problem {number}: {wording.headline(problem)}"
        for seen in problem.seen:
            if not _belongs_to(run, seen, scan):
                continue
            place = f"{seen.kernel or 'Outside a compile'} for {seen.target}"
            details = "\n".join([place, *seen.messages[:_MESSAGES_SHOWN]])
            for name, is_old in _names_with_age(seen).items():
                if scan.only_new and is_old:
                    yield Entry(name, "skip", f"{line}. It is not new.")
                else:
                    yield Entry(name, "failure", line, problem.failure.kind.value, details)


def _gaps(scan: Scan, run: Run) -> Iterator[Entry]:
    for gap in scan.gaps:
        if not _belongs_to(run, gap, scan):
            continue
        line = f"{wording.GAPS[gap.kind]}: {gap.reason}"
        if scan.stops_the_upgrade(gap):
            yield Entry(gap.name, "failure", line, "gap", f"Triton {scan.tritons[0]} gets further.")
        else:
            yield Entry(gap.name, "skip", line)


def _not_counted(scan: Scan, run: Run) -> Iterator[Entry]:
    for row in scan.excused:
        if not _belongs_to(run, row, scan):
            continue
        line = f"A compile of {row.kernel} fails, and {row.why.value}: {row.message}"
        for test in row.tests:
            yield Entry(test, "note", line)
        if not row.tests:
            yield Entry(row.kernel, "skip", line)


def _belongs_to(run: Run, row: Seen | Gap | NotCounted, scan: Scan) -> bool:
    """Return whether a row is in the run's suite. One for a target of the program's own choice is in every suite."""
    return row.triton == run.triton and (row.target == run.target or row.target not in scan.targets)


def _names_with_age(seen: Seen) -> dict[str, bool]:
    """Return the names of the row's test cases, and whether each has its problem with the first Triton too."""
    old_tests = set(seen.old_tests)
    names = {test: test in old_tests for test in seen.tests}
    is_new_outside_any_test = all(names.values()) and not seen.old
    if not names or is_new_outside_any_test:
        names[seen.kernel] = seen.old
    return names
