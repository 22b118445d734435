"""Picks the lit tests that a commit adds. Nothing is run here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from triton_repro.bisect.likely_changes import Change, ChangedFile, Texts
from triton_repro.lang.ir.lit import pass_name, without_checks
from triton_repro.lang.ir.lit_test import read_runs
from triton_repro.model.errors import ReproError

_MOST_CHUNKS = 8  # a commit that changes more of one file rewrites old tests, such as for a new syntax
_SEPARATOR = re.compile(r"(?m)^// -----$")
_DIRECTIVE = re.compile(r"(?m)^[ \t]*//[ \t]*(?:RUN|DEFINE|REDEFINE):.*$")


@dataclass(frozen=True)
class NewTest:
    """The RUN lines of a lit test, and the chunks that one commit adds to it or changes."""

    commit: str
    path: str
    text: str

    def runs(self, failing_pass: str) -> bool:
        try:
            runs = read_runs(self.text)
        except ReproError:  # it is past a limit of the reader
            return False
        return any(pass_name(spelling) == failing_pass for run in runs for spelling in run.pipeline)


def lit_files_of(change: Change) -> Sequence[ChangedFile]:
    return [file for file in change.files if file.after and file.path.endswith(".mlir")]


def new_test_in(commit: str, path: str, texts: Texts) -> NewTest | None:
    """Return what is new in a file, or None if that is no test. A change of its CHECK lines alone is none."""
    known = {"", *map(_code_of, _SEPARATOR.split(texts.before))}
    chunks = [chunk for chunk in _SEPARATOR.split(texts.after) if _code_of(chunk) not in known]
    directives = _DIRECTIVE.findall(texts.after)
    if not directives or not 0 < len(chunks) <= _MOST_CHUNKS:
        return None
    body = "\n// -----\n".join(_DIRECTIVE.sub("", chunk) for chunk in chunks)
    return NewTest(commit, path, "\n".join([*directives, body]))


def _code_of(chunk: str) -> str:
    return " ".join(without_checks(chunk).split())
