"""The outcomes of a commit bisect so far, so that it goes on after a kill, even where builds have been pruned."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from triton_repro.model.codec import convert, encode
from triton_repro.model.failure import StoredFailure
from triton_repro.model.kinds import kind_of
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.survey import Question
from triton_repro.system.cache import cache_root, digest, keep, read_record
from triton_repro.system.own_code import code_digest


class _Entry(NamedTuple):
    failure: StoredFailure | None
    unknown: str | None
    log: str | None  # of a build that failed


def journals_folder() -> Path:
    return cache_root() / "bisects"


class SavedOutcomes:
    def __init__(self, question: Question, recipe_key: str) -> None:
        self._path = journals_folder() / f"{_key(question, recipe_key)}.json"
        self._entries = read_record(self._path, lambda data: convert(data, dict[str, _Entry])) or {}

    def __iter__(self) -> Iterator[tuple[str, Outcome, str | None]]:
        """Yield each commit with its outcome and the log of its failed build, in the order of their tests."""
        for commit, (failure, unknown, log) in self._entries.items():
            yield commit, Outcome(failure.loaded if failure else None, unknown), log

    def add(self, commit: str, outcome: Outcome, log: str | None) -> None:
        self._entries[commit] = _Entry(outcome.failure.stored if outcome.failure else None, outcome.unknown, log)
        keep(self._path, json.dumps(encode(self._entries)).encode())


def _key(question: Question, recipe_key: str) -> str:
    """Return a digest of all that shapes an outcome. A crash is no part of it, since crashes are judged anew."""
    original = question.original.to_json() if question.original else None
    failure = question.failure
    sought = encode(failure.stored) if failure and kind_of(failure).is_a_property else None
    limits = (question.limits.timeout, question.tries)
    return digest(code_digest(), question.case.to_json(), original, sought, limits, recipe_key)
