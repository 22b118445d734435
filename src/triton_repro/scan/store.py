"""Keeps the outcomes of compiles on disk, so that a second scan compiles only what has changed."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_repro.model.codec import convert, encode
from triton_repro.model.failure import StoredFailure
from triton_repro.model.outcome import Facts, Outcome, Raised
from triton_repro.system.cache import cache_root, keep, read_record

_INSTALL_SECONDS = 2  # the coarsest clock of a file system


def results_folder() -> Path:
    return cache_root() / "scans"


@dataclass(frozen=True)
class Store:
    """The outcomes of one Triton."""

    folder: Path

    @property
    def is_empty(self) -> bool:
        return not (self.folder / "results").exists()

    def recall(self, key: str) -> Outcome | None:
        return read_record(self.folder / "results" / key, lambda data: _loaded(convert(data, _StoredOutcome)))

    def remember(self, key: str, outcome: Outcome) -> None:
        """Keep an outcome, unless it is unknown: the next try may give an answer.

        A pass never takes the place of a failure. A compile that has done both is flaky, and so not good.
        """
        is_stored = outcome.passed and self.recall(key) is not None
        if outcome.unknown is None and not is_stored:
            keep(self.folder / "results" / key, json.dumps(encode(_stored(outcome))).encode())

    def leave_to_the_program(self, key: str) -> None:
        """Make every later run of the command do this compile itself."""
        (self.folder / "program" / key).mkdir(parents=True, exist_ok=True)


def trimmed(outcome: Outcome) -> Outcome:
    """Return only what a Store keeps of an outcome. So it is small, and a cached one gives the same reports."""
    return replace(_loaded(_stored(outcome)), unknown=outcome.unknown)


class _StoredOutcome(msgspec.Struct):
    failure: StoredFailure | None
    line: int | None  # of the case's source
    stage: str | None  # the last that began
    measures: Mapping[str, int | float]
    exception_types: list[tuple[str, ...]]  # for each exception of the chain: its class and the bases of that


def _stored(outcome: Outcome) -> _StoredOutcome:
    failure = outcome.failure
    facts = outcome.facts
    return _StoredOutcome(
        failure=failure.stored if failure else None,
        line=failure.line if failure else None,
        stage=facts.stage,
        measures={name: value for name, value in facts.measures.items() if isinstance(value, int | float)},
        exception_types=[tuple(raised.types) for raised in facts.exception],
    )


def _loaded(stored: _StoredOutcome) -> Outcome:
    failure = replace(stored.failure.loaded, line=stored.line) if stored.failure else None
    exception = [Raised(types, "") for types in stored.exception_types]
    return Outcome(failure, facts=Facts(stage=stored.stage, measures=stored.measures, exception=exception))


def fingerprint(package: Path) -> list[str]:
    """Return lines that change with any file of a Triton.

    For a wheel as pip left it, they are the same on every machine, so CI can restore the store.
    """
    lines = []
    installed_at = 0.0
    listed: set[str] = set()
    for record in package.parent.glob("*riton*.dist-info/RECORD"):
        rows = [row for row in record.read_bytes().splitlines() if row.startswith(b"triton/") and b"=" in row]
        lines.append(hashlib.sha256(b"\n".join(sorted(rows))).hexdigest())
        installed_at = max(installed_at, record.stat().st_mtime + _INSTALL_SECONDS)
        listed |= {os.fsdecode(row.partition(b",")[0]) for row in rows}
    for path in _files_in(package):
        name = os.path.relpath(path, package.parent)
        size, changed_at = size_and_time(path)
        # A build that reuses another's library replaces its Python files, perhaps moments after the install.
        if path.endswith(".py") and os.access(path, os.R_OK):
            lines.append(f"{name} {hashlib.sha256(Path(path).read_bytes()).hexdigest()}")
        elif name in listed and changed_at <= installed_at:
            lines.append(name)
        else:
            lines.append(f"{name} {size} {changed_at}")
    return sorted(lines)


def size_and_time(path: str) -> tuple[int, float]:
    """Return a file's size and when it last changed, or zeros if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0.0
    return status.st_size, status.st_mtime


def _files_in(package: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(package, followlinks=True):
        folders[:] = set(folders) - {"__pycache__", "include"}
        for name in names:
            yield os.path.join(parent, name)
