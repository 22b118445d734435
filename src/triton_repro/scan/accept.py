"""`--accept`: reads an earlier scan.json, and marks the problems and gaps that it has too."""

import collections
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from triton_repro.model.codec import convert
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind, StoredFailure, Verdict
from triton_repro.model.kinds import compare, kind_of
from triton_repro.scan.stable_text import stable_name, stable_reason
from triton_repro.scan.summary import Gap, Problem, Scan, Seen


class _Row(msgspec.Struct):
    kernel: str
    target: str
    triton: str
    tests: list[str]
    compiles: list[str] = []
    messages: list[str] = []
    module: str | None = None


class _Problem(msgspec.Struct):
    failure: StoredFailure
    seen: list[_Row]


class _Gap(msgspec.Struct):
    kind: str
    name: str
    target: str
    triton: str
    reason: str


class _Coverage(msgspec.Struct):
    tests: dict[str, list[str]] = {}


class _EarlierScan(msgspec.Struct):
    """The keys of scan.json that are needed here. Those that an earlier release did not write have defaults."""

    tritons: list[str]
    problems: list[_Problem]
    gaps: list[_Gap]
    coverage: _Coverage = msgspec.field(default_factory=_Coverage)


class Accepted:
    """The problems and gaps that a user knows of."""

    def __init__(self, path: Path) -> None:
        """Read a scan.json, or the folder that holds one. Raise ReproError for any other file."""
        self.path = path / "scan.json" if path.is_dir() else path
        earlier = _read(self.path)
        self._tritons = earlier.tritons
        self._tests = set(map(stable_name, earlier.coverage.tests))
        self._gaps = {_identity(gap, gap.triton) for gap in earlier.gaps if gap.kind != "stopped"}
        self._rows: dict[tuple[str, str, str], list[tuple[Failure, _Row]]] = collections.defaultdict(list)
        for problem in earlier.problems:
            for row in problem.seen:
                self._rows[row.kernel, row.target, row.triton].append((problem.failure.loaded, row))

    def mark(self, scan: Scan) -> Scan:
        problems = [self._marked_problem(problem) for problem in scan.problems]
        gaps = [replace(gap, accepted=_identity(gap, self._nearest(gap.triton)) in self._gaps) for gap in scan.gaps]
        return replace(scan, problems=problems, gaps=gaps, accept=str(self.path))

    def _marked_problem(self, problem: Problem) -> Problem:
        seen = [self._marked_row(problem.failure.loaded, row) for row in problem.seen]
        return replace(problem, seen=seen, accepted=all(row.accepted for row in seen))

    def _marked_row(self, failure: Failure, seen: Seen) -> Seen:
        """Accept a test that had this bug in this kernel. Accept a new test, or a script, only for known compiles."""
        triton = self._nearest(seen.triton)
        known = [
            row
            for earlier, row in self._rows[seen.kernel, seen.target, triton]
            if _is_the_same_bug(_variants(earlier, row), _variants(failure, seen), may_move=triton != seen.triton)
        ]
        known_tests = {stable_name(test) for row in known for test in row.tests}
        in_its_module = [row for row in known if _may_be_one_module(row.module, seen.module)]
        known_compiles = {stable_name(label) for row in in_its_module for label in row.compiles}
        has_known_compiles = bool(in_its_module) and known_compiles.issuperset(map(stable_name, seen.compiles))

        def is_accepted(test: str) -> bool:
            is_renamed_or_added = bool(seen.kernel) and test not in self._tests
            return test in known_tests or (is_renamed_or_added and has_known_compiles)

        tests = [test for test in seen.tests if is_accepted(stable_name(test))]
        return replace(seen, accepted_tests=tests, accepted=tests == seen.tests if seen.tests else has_known_compiles)

    def _nearest(self, triton: str) -> str:
        """Return the earlier scan's Triton that stands for this one: itself, or else the newest that is older."""
        if triton in self._tritons or not self._tritons:
            return triton
        try:
            in_order = sorted(self._tritons, key=Version)
            older = [name for name in in_order if Version(name) <= Version(triton)]
        except InvalidVersion:  # a revision, or a folder
            return self._tritons[-1]
        return older[-1] if older else in_order[0]


def _read(path: Path) -> _EarlierScan:
    advice = "Give the scan.json that an earlier `repro scan` wrote."
    try:
        return convert(json.loads(path.read_bytes()), _EarlierScan)
    except OSError as error:
        raise ReproError(f"--accept {path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise ReproError(f"--accept {path}: this is not a scan.json ({error}).\n{advice}") from None


def _identity(gap: Gap | _Gap, triton: str) -> tuple[str, ...]:
    return gap.kind, stable_name(gap.name), gap.target, triton, stable_reason(gap.reason)


def _may_be_one_module(earlier: str | None, now: str | None) -> bool:
    return earlier is None or now is None or stable_name(earlier) == stable_name(now)


def _variants(failure: Failure, row: Seen | _Row) -> list[Failure]:
    """Return the failures of a row. A problem holds only its first, which may be another in the next scan."""
    has_own_messages = row.messages and not kind_of(failure).is_a_property
    messages = row.messages if has_own_messages else [failure.message]
    return [replace(failure, message=stable_name(message)) for message in messages]


def _is_the_same_bug(known: Sequence[Failure], seen: Sequence[Failure], *, may_move: bool) -> bool:
    """Return whether each failure in `seen` is known. `may_move` allows for another release's passes."""
    enough = (Verdict.SAME, Verdict.UNKNOWN) if may_move else (Verdict.SAME,)
    return all(any(verdict in enough for verdict in _verdicts(known, failure)) for failure in seen)


def _verdicts(known: Sequence[Failure], seen: Failure) -> Iterator[Verdict]:
    for failure in known:
        if failure.kind is not Kind.TEST or stable_reason(failure.message) == stable_reason(seen.message):
            yield compare(failure, seen)
