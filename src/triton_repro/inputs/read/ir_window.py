"""Reads the part of a file that is searched for IR: all of a small one, and of a large log the lines near its IR."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_repro.inputs.read.logs.chunks import CHUNK_SIZE, HEAD_SIZE, LOG_LIMIT, Chunk, chunks_of, head_of
from triton_repro.inputs.read.logs.lines import without_colours
from triton_repro.model.errors import ReproError

IR_LIMIT = 16 << 20  # of one module
_CHUNKS_KEPT = 2 * IR_LIMIT // CHUNK_SIZE + 2  # a cut-off dump, and the whole one before it

_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")  # gzip, xz, zstd and bzip2
_BYTECODE = (b"ML\xefR", b"BC\xc0\xde")  # MLIR and LLVM
_SIGNS_OF_IR = ("tt.func", "llvm.func", "func.func", "IR Dump ", "target triple", ".entry ")
_PASTE_MARKS = str.maketrans({"\xa0": " ", "\u200b": "", "\ufeff": "", "\x1a": "", "\0": ""})
_FIRST_CODE = re.compile(r"(?:\s*(?://|;).*\n)*\s*(\S.*)")
_LANGUAGES = {
    "mlir": re.compile(r'module\b|"builtin\.module"|[#!][\w.]+ = |"?\w+\.func\b'),
    "llvm": re.compile(r"source_filename|target (?:triple|datalayout)|define |declare |[@%][\w.$-]+ = "),
    "ptx": re.compile(r"\.version\b"),
    "amdgcn": re.compile(r"\.amdgcn_target\b|\.text\b"),
}


@dataclass(frozen=True)
class Window:
    head: str  # the start of the file, wherever `text` lies
    first_line: int
    text: str


def read_window(path: Path) -> Window:
    """Return the lines that end with a file's last reproducer, or else with its last IR.

    Raises ReproError for a file that is too large, empty or not text.
    """
    _require_text(path)
    head, chunks = _chunks_with_ir(chunks_of(path, newline="\n"))
    first_line = chunks[0].first_line if chunks else 1
    return Window(head, first_line, _cleaned("".join(chunk.text for chunk in chunks)))


def language_of(text: str) -> str | None:
    """Return the language of a text that starts as IR does, after its comments."""
    if first := _FIRST_CODE.match(text[:HEAD_SIZE]):
        for language, start in _LANGUAGES.items():
            if start.match(first[1]):
                return language
    return None


def _require_text(path: Path) -> None:
    if path.stat().st_size > LOG_LIMIT:
        raise ReproError(
            f"{path} is larger than {LOG_LIMIT >> 30} GiB, the limit for a log. Keep its end, with `tail`."
        )
    start = head_of(path)
    if not start:
        raise ReproError(f"{path} is empty. If it is a log, Triton prints on stderr: save that too, with `2>&1`.")
    if start.startswith(_COMPRESSED):
        raise ReproError(f"{path} is compressed. Unpack it, and give the text.")
    if start.startswith(_BYTECODE):
        raise ReproError(f"{path} is bytecode. Give its text, from `triton-opt` or `llvm-dis`.")


def _chunks_with_ir(chunks: Iterable[Chunk]) -> tuple[str, list[Chunk]]:
    """Return the start of the text, and the chunks to search."""
    head = ""
    recent: collections.deque[Chunk] = collections.deque(maxlen=_CHUNKS_KEPT)
    reproducer = _LastSeen()
    ir = _LastSeen()
    for chunk in chunks:
        head = head or _cleaned(chunk.text[:HEAD_SIZE])
        recent.append(chunk)
        reproducer.note(recent, is_in_last="mlir_reproducer" in chunk.text)
        ir.note(recent, is_in_last=_holds_ir(chunk.text, follows_ir=ir.was_in_last))
    found = reproducer.chunks or ir.chunks
    if language_of(head) and (len(recent) < _CHUNKS_KEPT or not found):
        return head, list(recent)  # a file of IR is taken whole, whatever its dialects
    return head, found or list(recent)[:1]


class _LastSeen:
    """The recent chunks as they were when something was last seen, with one more, in which it may end."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.was_in_last = False

    def note(self, recent: Iterable[Chunk], *, is_in_last: bool) -> None:
        if is_in_last or self.was_in_last:
            self.chunks = list(recent)
        self.was_in_last = is_in_last


def _holds_ir(text: str, *, follows_ir: bool) -> bool:
    """Tell whether a chunk holds the start of some IR, or the middle of a large module."""
    if any(sign in text for sign in _SIGNS_OF_IR):
        return True
    return follows_ir and " = " in text and "%" in text


def _cleaned(text: str) -> str:
    """Remove what terminals and pasting add. The tests before each step spare a copy of many megabytes."""
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r+\n", "\n", text).replace("\r", "\n")
    if not text.isascii() or "\0" in text or "\x1a" in text:
        text = text.translate(_PASTE_MARKS)
    return without_colours(text)
