"""Reads a log, which may hold Inductor's kernels and IR, or a file that is only IR."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_repro.inputs.read import issue
from triton_repro.inputs.read.document import Document, holds_ir
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.inductor.find import EMBEDDED, FAILED, METADATA, kernels_in_log
from triton_repro.inputs.read.inductor.forms import program_of
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.inputs.read.logs.chunks import LOG_LIMIT, Chunk, chunks_of
from triton_repro.inputs.read.pasted import without_paste_marks
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.settings import Settings

_PYTHON_FENCE = re.compile(r"```(?:py|(?:\\r|\r)?(?:\\n|\n)import )")  # also inside JSON


@dataclass(frozen=True)
class _Searched:
    """The lines of a log in which Inductor's kernels are looked for."""

    first_line: int = 1
    text: str = ""
    unread_line: int | None = None  # of a kernel that lies outside them
    has_ir: bool = False  # anywhere in the log
    has_python: bool = False  # in a fence, anywhere


def read_log(source: Script | IrFile, settings: Settings) -> Document | None:
    """Return the kernels and the IR of any text, or None for a script."""
    if isinstance(source, Script):
        return None
    path = source.path
    read_ir = functools.partial(read_excerpts, path)
    if path.stat().st_size > LOG_LIMIT:
        return Document(str(path), read_ir=read_ir)  # that reader refuses it
    searched = _search(chunks_of(path))
    not_run = _parts_left_out(path, searched)
    found = kernels_in_log(searched.text)
    if not found:
        return Document(str(path), read_ir=read_ir, not_run=not_run)
    page = Page(str(path), searched.text, searched.first_line, str(path.absolute()))
    programs = [program_of(found, page, settings)]
    return Document(str(path), programs, read_ir if searched.has_ir else None, not_run=not_run)


def _parts_left_out(path: Path, searched: _Searched) -> list[str]:
    parts = []
    if searched.unread_line:
        last_line = searched.first_line + searched.text.rstrip("\n").count("\n")
        parts.append(
            f"Inductor's kernels outside lines {searched.first_line}-{last_line} of {path}, "
            f"such as the one at line {searched.unread_line}: only that much of a large log is read"
        )
    if path.stat().st_size > issue.SIZE_LIMIT and (searched.has_python or path.suffix.lower() in issue.SUFFIXES):
        parts.append(f"any Python in {path}: a text over {issue.SIZE_LIMIT >> 20} MiB is read only as a log")
    return parts


def _search(chunks: Iterable[Chunk]) -> _Searched:
    """Return the lines around a log's first failed kernel, or else around its last generated code."""
    failure = _FirstFailure()
    code = _LastCode()
    has_ir = False
    has_python = False
    before: list[Chunk] = []
    for chunk in chunks:
        failure.see(before, chunk)
        code.see(before, chunk)
        has_ir = has_ir or holds_ir(chunk.text)
        has_python = has_python or bool(_PYTHON_FENCE.search(chunk.text))
        before = [chunk]
    chosen = failure if failure.chunks else code
    if not chosen.chunks:
        return _Searched(has_ir=has_ir, has_python=has_python)
    text = without_paste_marks("".join(chunk.text for chunk in chosen.chunks))
    return _Searched(chosen.chunks[0].first_line, text, chosen.unread_line, has_ir, has_python)


class _FirstFailure:
    """Keeps the first chunk with a failed kernel, and the chunk on each side of it."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.unread_line: int | None = None
        self._wants_the_next = False

    def see(self, before: list[Chunk], chunk: Chunk) -> None:
        if self._wants_the_next:
            self.chunks.append(chunk)
            self._wants_the_next = False
        elif line := _line_of(FAILED, chunk) or _line_of(METADATA, chunk):
            if self.chunks:
                self.unread_line = self.unread_line or line
            else:
                self.chunks = [*before, chunk]
                self._wants_the_next = True


class _LastCode:
    """Keeps the last chunk with generated code, and the chunk on one side of it."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self._first_line: int | None = None  # of any generated code

    @property
    def unread_line(self) -> int | None:
        is_left_behind = self._first_line and self._first_line < self.chunks[0].first_line
        return self._first_line if is_left_behind else None

    def see(self, before: list[Chunk], chunk: Chunk) -> None:
        self._first_line = self._first_line or _line_of(EMBEDDED, chunk)
        if any(EMBEDDED in each.text for each in [*before, chunk]):
            self.chunks = [*before, chunk]


def _line_of(sign: str, chunk: Chunk) -> int | None:
    """Return the first line of the log at which this chunk has `sign`."""
    index = chunk.text.find(sign)
    return chunk.first_line + chunk.text.count("\n", 0, index) if index >= 0 else None
