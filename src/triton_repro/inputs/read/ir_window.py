"""Reads the part of a file that is searched for IR: all of a small one, and of a large log the lines near its IR."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_repro.inputs.read.logs.chunks import CHUNK_SIZE, HEAD_SIZE, LOG_LIMIT, Chunk, chunks_in, chunks_of, head_of
from triton_repro.inputs.read.logs.lines import without_colours
from triton_repro.inputs.read.pasted import without_paste_marks
from triton_repro.model.errors import ReproError

IR_LIMIT = 16 << 20  # of one module
_CHUNKS_KEPT = 2 * IR_LIMIT // CHUNK_SIZE + 2  # a cut-off dump, and the whole one before it

_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")  # gzip, xz, zstd and bzip2
_BYTECODE = (b"ML\xefR", b"BC\xc0\xde")  # MLIR and LLVM
_SIGNS_OF_IR = ("tt.func", "llvm.func", "func.func", "IR Dump ", "target triple", ".entry ")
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
    size: int  # of the whole file
    leaves_ir_out: bool  # there is more IR before or after it


def read_window(path: Path) -> Window:
    """Return the lines that end with a file's last reproducer, or else with its last IR.

    Raises ReproError for a file that is too large, empty or not text.
    """
    _require_text(path)
    return _window_of(chunks_of(path, newline="\n"))


def window_in(text: str) -> Window:
    """Return the same part of a text that is not a file of its own."""
    return _window_of(chunks_in(text.encode(errors="replace").decode()))  # JSON can spell half of a character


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


def _window_of(chunks: Iterable[Chunk]) -> Window:
    head = ""
    size = 0
    recent: collections.deque[Chunk] = collections.deque(maxlen=_CHUNKS_KEPT)
    reproducer = _LastSeen()
    ir = _LastSeen()
    lines_with_ir = []  # the first line of each chunk in which some starts
    for chunk in chunks:
        head = head or _cleaned(chunk.text[:HEAD_SIZE])
        size += len(chunk.text)
        recent.append(chunk)
        starts_ir = any(sign in chunk.text for sign in _SIGNS_OF_IR)
        if starts_ir:
            lines_with_ir.append(chunk.first_line)
        reproducer.note(recent, is_in_last="mlir_reproducer" in chunk.text)
        ir.note(recent, is_in_last=starts_ir or (ir.was_in_last and _may_be_inside_a_module(chunk.text)))
    taken = reproducer.chunks or ir.chunks
    if language_of(head) and (len(recent) < _CHUNKS_KEPT or not taken):
        taken = list(recent)  # a file of IR is taken whole, whatever its dialects
    taken = taken or list(recent)[:1] or [Chunk(1, "")]
    leaves_ir_out = any(not taken[0].first_line <= line <= taken[-1].first_line for line in lines_with_ir)
    return Window(head, taken[0].first_line, _cleaned("".join(chunk.text for chunk in taken)), size, leaves_ir_out)


class _LastSeen:
    """The recent chunks as they were when something was last seen, with one more, in which it may end."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.was_in_last = False

    def note(self, recent: Iterable[Chunk], *, is_in_last: bool) -> None:
        if is_in_last or self.was_in_last:
            self.chunks = list(recent)
        self.was_in_last = is_in_last


def _may_be_inside_a_module(text: str) -> bool:
    return " = " in text and "%" in text


def _cleaned(text: str) -> str:
    """Remove what terminals and pasting add."""
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r+\n", "\n", text).replace("\r", "\n")
    return without_colours(without_paste_marks(text).replace("\0", ""))
