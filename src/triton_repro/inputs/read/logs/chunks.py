"""Reads a log piece by piece, since it may be larger than memory."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from triton_repro.system.text import encoding_of

LOG_LIMIT = 8 << 30
CHUNK_SIZE = 4 << 20
HEAD_SIZE = 64 << 10  # enough to tell a file's encoding and language


class Chunk(NamedTuple):
    first_line: int
    text: str


def head_of(path: Path) -> bytes:
    """Return the first bytes of a file."""
    with path.open("rb") as file:
        head = file.read(HEAD_SIZE)
    if len(head) < HEAD_SIZE:
        return head
    # Half a character would rule out the true encoding. In every one, a character ends after four aligned ASCII bytes.
    ends = (end for end in range(HEAD_SIZE, 0, -4) if head[end - 4 : end].isascii())
    return head[: next(ends, HEAD_SIZE)]


def chunks_of(path: Path, *, newline: str | None = None) -> Iterator[Chunk]:
    """Yield a file's text in pieces of whole lines. Only a line longer than a chunk is cut.

    `newline` means what it means for `open`.
    """
    with path.open(encoding=encoding_of(head_of(path)), errors="replace", newline=newline) as file:
        yield from _chunks_from(file)


def chunks_in(text: str) -> Iterator[Chunk]:
    """Yield a text in the same pieces as if it were a file."""
    return _chunks_from(io.StringIO(text))


def _chunks_from(file: TextIO) -> Iterator[Chunk]:
    line = 1
    while text := file.read(CHUNK_SIZE) + file.readline(CHUNK_SIZE):
        yield Chunk(line, text)
        line += text.count("\n")
