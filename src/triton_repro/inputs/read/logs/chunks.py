"""Reads a log piece by piece, since it may be larger than memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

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
        return file.read(HEAD_SIZE)


def chunks_of(path: Path, *, newline: str | None = None) -> Iterator[Chunk]:
    """Yield a file's text in pieces of whole lines. Only a line longer than a chunk is cut.

    `newline` means what it means for `open`.
    """
    line = 1
    with path.open(encoding=encoding_of(head_of(path)), errors="replace", newline=newline) as file:
        while text := file.read(CHUNK_SIZE) + file.readline(CHUNK_SIZE):
            yield Chunk(line, text)
            line += text.count("\n")
