"""The test cases of junit.xml."""

import collections
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.scan import wording
from triton_repro.scan.summary import COMMAND, Gap, NotCounted, Run, Scan, Seen

_MESSAGES_SHOWN = 10
_ERRORS = ("died", "command", "stopped")  # these kinds of gap


class Effect(enum.Enum):
    """What an entry makes of its case, the worst first. The values are JUnit's tags."""

    FAILURE = "failure"
    ERROR = "error"
    SKIP = "skipped"
    NOTE = "system-out"


@dataclass(frozen=True)
class Entry:
    """One thing to say of a test case."""

    case: str
    effect: Effect
    line: str
    type: str = ""
    details: str = ""


@dataclass(frozen=True)
class JunitCase:
    name: str
    result: str | None  # the tag that says how it ended; None if it passed
    reasons: Sequence[Entry]  # for that
    notes: Sequence[Entry]  # all else


def cases_of(scan: Scan, run: Run) -> list[JunitCase]:
    """Return a case for each test. What has no test is named by its kernel, so that every problem and gap shows."""
    entries: dict[str, list[Entry]] = collections.defaultdict(list, {test: [] for test in run.tests})
    for entry in [*_problems(scan, run), *_gaps(scan, run), *_not_counted(scan, run)]:
        entries[entry.case].append(entry)
    for test in run.tests_with_no_compile:
        if not entries[test]:
            entries[test].append(Entry(test, Effect.SKIP, "It compiles no kernel."))
    return [_case(name, its_entries) for name, its_entries in (entries or {COMMAND: []}).items()]


def _case(name: str, entries: Sequence[Entry]) -> JunitCase:
    effects = {entry.effect for entry in entries}
    worst = next((effect for effect in Effect if effect in effects), Effect.NOTE)
    if worst is Effect.NOTE:
        return JunitCase(name, None, (), entries)
    reasons = [entry for entry in entries if entry.effect is worst]
    return JunitCase(name, worst.value, reasons, [entry for entry in entries if entry.effect is not worst])


def _problems(scan: Scan, run: Run) -> Iterator[Entry]:
    for number, problem in enumerate(scan.problems, 1):
        line = f"Problem {number}: {wording.headline(problem)}"
        for seen in problem.seen:
            if not _belongs_to(run, seen, scan):
                continue
            place = f"{seen.kernel or 'Outside a compile'} for {seen.target}"
            details = "\n".join([place, *seen.messages[:_MESSAGES_SHOWN]])
            for case in seen.cases:
                if case.is_accepted:
                    yield Entry(case.name, Effect.SKIP, f"{line}. It is accepted.", details=details)
                elif scan.only_new and case.is_old:
                    yield Entry(case.name, Effect.SKIP, f"{line}. It is not new.", details=details)
                else:
                    yield Entry(case.name, Effect.FAILURE, line, problem.failure.kind.value, details)


def _gaps(scan: Scan, run: Run) -> Iterator[Entry]:
    for gap in scan.gaps:
        if not _belongs_to(run, gap, scan):
            continue
        line = f"{wording.GAPS[gap.kind]}: {gap.reason}"
        details = "\n".join(filter(None, [gap.place, gap.traceback]))
        if gap.accepted:
            yield Entry(gap.name, Effect.SKIP, f"{line} (accepted)", details=details)
        elif scan.stops_the_upgrade(gap):
            yield Entry(gap.name, Effect.FAILURE, line, "gap", f"Triton {scan.tritons[0]} gets further.\n{details}")
        else:
            yield Entry(gap.name, Effect.ERROR if gap.kind in _ERRORS else Effect.SKIP, line, gap.kind, details)
        for test in gap.tests:
            yield Entry(test, Effect.SKIP, line)


def _not_counted(scan: Scan, run: Run) -> Iterator[Entry]:
    for row in scan.excused:
        if not _belongs_to(run, row, scan):
            continue
        line = f"A compile of {row.kernel} fails, and {row.why.value}: {row.message}"
        for test in row.tests:
            yield Entry(test, Effect.NOTE, line)
        if not row.tests:
            yield Entry(row.kernel, Effect.SKIP, line)


def _belongs_to(run: Run, row: Seen | Gap | NotCounted, scan: Scan) -> bool:
    """Return whether a row is in the run's suite. One for a target of the program's own choice is in every suite."""
    return row.triton == run.triton and (row.target == run.target or row.target not in scan.targets)
