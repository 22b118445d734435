"""Reads an IR file or a log, and gives the pieces of IR that may have failed, likeliest first."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.inputs.log import Block, find_blocks
from triton_repro.inputs.streams import numbered_streams, without_colours
from triton_repro.lang.ir.lit import Header, passes_in_pipeline, read_header
from triton_repro.lang.ir.parser import NESTING_LIMIT
from triton_repro.model.errors import ReproError
from triton_repro.system.text import encoding_of
from triton_repro.worker.shared.locations import STRING

LOG_LIMIT = 8 << 30
IR_LIMIT = 16 << 20
_CHUNK = 4 << 20
_CHUNKS_KEPT = 2 * IR_LIMIT // _CHUNK + 2  # a cut-off dump, and the whole one before it
_HEAD = 64 << 10

CLEAN_COPY = (
    "For a clean copy, run one process with TRITON_REPRODUCER_PATH=crash, "
    "and give the newest file whose name starts with `crash`."
)
MIXED = f"Several processes wrote at once, and their IR is mixed beyond repair. {CLEAN_COPY}"

_SIGNS_OF_IR = ("tt.func", "llvm.func", "func.func", "IR Dump ", "target triple", ".entry ")
_PASTE_MARKS = str.maketrans({"\xa0": " ", "\u200b": "", "\ufeff": "", "\x1a": "", "\0": ""})
_FIRST_WORD = re.compile(r"(?:\s*(?://|;).*\n)*\s*(\S.*)")
_LANGUAGES = {
    "mlir": re.compile(r'module\b|"builtin\.module"|[#!][\w.]+ = |"?\w+\.func\b'),
    "llvm": re.compile(r"source_filename|target (?:triple|datalayout)|define |declare |[@%][\w.$-]+ = "),
    "ptx": re.compile(r"\.version\b"),
    "amdgcn": re.compile(r"\.amdgcn_target\b|\.text\b"),
}
_SUFFIXES = {
    ".ll": "llvm",
    ".llir": "llvm",
    ".ptx": "ptx",
    **dict.fromkeys((".mlir", ".ttir", ".ttgir", ".glir"), "mlir"),
}
_STARTS_WITH_RUN = re.compile(r"(?:[ \t]*(?://(?! ?RUN:).*)?\n)*[ \t]*// ?RUN:")
_REPRODUCER = re.compile(r'\{-#\s*external_resources:\s*\{\s*mlir_reproducer:(?:.*?pipeline: "([^\n]*)")?.*', re.S)


@dataclass(frozen=True)
class Excerpt:
    language: str  # mlir, llvm, ptx or amdgcn
    text: str
    numbers: Sequence[int]  # of its lines in the file
    header: Header
    reproduces: tuple[str, ...] = ()  # the pipeline of a reproducer
    history: tuple[str, ...] = ()  # the passes that a log dumped IR before, up to this dump
    note: str | None = None
    source: str = field(default="", repr=False)  # all the text that was searched, which may quote a command
    is_mixed: bool = False  # other IR starts in the middle of some
    is_file: bool = False  # the input is IR, and not a text that holds some

    def line_in_file(self, line: int) -> int:
        return self.numbers[max(0, min(line, len(self.numbers)) - 1)]


def read_excerpts(path: Path) -> list[Excerpt]:
    if path.stat().st_size > LOG_LIMIT:
        raise ReproError(
            f"{path} is larger than {LOG_LIMIT >> 30} GiB, the limit for a log. Keep its end, with `tail`."
        )
    head, first_line, text = _read_window(path)
    header = read_header(re.sub(r"(?m)^.*?(?=(?://|;) (?:RUN|Triton|Target|Stage|Options|Environment):)", "", head))
    language = _language_of(text) if first_line == 1 and "// -----// IR Dump" not in text else None
    lines = enumerate(text.split("\n"), first_line)
    streams = [] if language else numbered_streams(lines)
    blocks = find_blocks([((line.number, line.text) for line in stream) for stream in streams] or [lines])
    excerpts = list(_from_blocks(blocks, header))
    if language is None and first_line == 1 and text.strip():
        is_lit_test = _STARTS_WITH_RUN.match(text) and "// -----// IR Dump" not in text and not header.stage
        if is_lit_test or not blocks:  # let the parser say what is wrong with it
            language = _SUFFIXES.get(path.suffix.lower(), "mlir" if is_lit_test else None)
    if language:
        excerpts = [*_from_file(language, text, header), *excerpts]
    if not excerpts:
        is_too_large = _language_of(head) and path.stat().st_size > IR_LIMIT
        raise _too_large(path) if is_too_large else _nothing_found(path, blocks)
    _check(path, excerpts[0])
    if path.suffix.lower() == ".glir" and not header.stage:  # Triton's name for what Gluon's front end gives
        excerpts = [replace(excerpt, header=replace(header, stage="glir")) for excerpt in excerpts]
    source = text if language else "\n".join(line.text for stream in streams for line in stream)
    is_mixed = any(block.is_mixed for block in blocks)
    return [replace(excerpt, source=source, is_mixed=is_mixed) for excerpt in excerpts if len(excerpt.text) <= IR_LIMIT]


def _read_window(path: Path) -> tuple[str, int, str]:
    """The file's start, and the number and text of the lines around its last reproducer or else its last IR."""
    with path.open("rb") as file:
        start = file.read(_HEAD)
    if not start:
        raise ReproError(f"{path} is empty. If it is a log, Triton prints on stderr: save that too, with `2>&1`.")
    if start.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")):
        raise ReproError(f"{path} is compressed. Unpack it, and give the text.")
    if start.startswith((b"ML\xefR", b"BC\xc0\xde")):
        raise ReproError(f"{path} is bytecode. Give its text, from `triton-opt` or `llvm-dis`.")
    recent: collections.deque[tuple[int, str]] = collections.deque(maxlen=_CHUNKS_KEPT)
    windows: dict[str, list[tuple[int, str]]] = {}
    head, line, signs = "", 1, set[str]()
    with path.open(encoding=encoding_of(start), errors="replace", newline="\n") as text:
        while chunk := text.read(_CHUNK) + text.readline(_CHUNK):
            head = head or _tidy(chunk[:_HEAD])
            recent.append((line, chunk))
            line += chunk.count("\n")
            before, signs = signs, {"reproducer"} if "mlir_reproducer" in chunk else set()
            if any(sign in chunk for sign in _SIGNS_OF_IR) or ("ir" in before and " = " in chunk and "%" in chunk):
                signs.add("ir")
            for sign in before | signs:
                windows[sign] = list(recent)
    window = windows.get("reproducer") or windows.get("ir") or list(recent)[:1]
    if _language_of(head) and (len(recent) < _CHUNKS_KEPT or not windows):
        window = list(recent)  # a file of IR is taken whole, whatever its dialects
    return head, window[0][0] if window else 1, _tidy("".join(chunk for _, chunk in window))


def _tidy(text: str) -> str:
    text = re.sub(r"(?<!\r)\r+\n", "\n", text).replace("\r", "\n") if "\r" in text else text
    if not text.isascii() or "\0" in text or "\x1a" in text:
        text = text.translate(_PASTE_MARKS)
    return without_colours(text)


def _language_of(text: str) -> str | None:
    """Of a file that starts as IR does."""
    first = _FIRST_WORD.match(text[:_HEAD])
    return next((name for name, start in _LANGUAGES.items() if first and start.match(first[1])), None)


def _from_file(language: str, text: str, header: Header) -> Iterator[Excerpt]:
    line = 1
    for piece in re.split(r"(?m)^// -----$", text) if language == "mlir" else [text]:
        numbers, line = range(line, line + piece.count("\n") + 1), line + piece.count("\n")
        reproducer = _REPRODUCER.search(piece) if language == "mlir" else None
        pipeline = tuple(passes_in_pipeline(reproducer[1] or "")) if reproducer else ()
        yield Excerpt(
            language, piece[: reproducer.start()] if reproducer else piece, numbers, header, pipeline, is_file=True
        )


def _from_blocks(blocks: Sequence[Block], header: Header) -> Iterator[Excerpt]:
    whole = [block for block in reversed(blocks) if block.complete]
    note = None
    if blocks and not blocks[-1].complete:
        note = f"The IR at line {blocks[-1].numbers[0]} is cut off, so the IR before it was taken."
    for block in sorted(whole, key=lambda block: (not block.pipeline, not block.history)):
        pipeline = tuple(passes_in_pipeline(block.pipeline or ""))
        excerpt = Excerpt(block.language, block.text, block.numbers, header, pipeline, block.history)
        yield excerpt if pipeline else replace(excerpt, note=note)


def _nothing_found(path: Path, blocks: Sequence[Block]) -> ReproError:
    if mixed := next((block for block in blocks if block.is_mixed), None):
        return ReproError(f"{path}, line {mixed.numbers[-1]}: other IR starts in the middle of this module.\n{MIXED}")
    if blocks:
        return ReproError(
            f"{path}, line {blocks[-1].numbers[0]}: the IR that starts here is cut off at line "
            f"{blocks[-1].numbers[-1]}, and there is no other.\nGive the whole log, or the script."
        )
    return ReproError(
        f"{path} holds no IR, and is neither a script nor a bundle.\n"
        "If it is your program, put `--` before it. "
        "For a log with IR, run the program again with MLIR_ENABLE_DUMP=1 and give all that it prints on stderr."
    )


def _too_large(path: Path) -> ReproError:
    return ReproError(
        f"{path}: its IR is larger than {IR_LIMIT >> 20} MiB, the limit for one module. "
        "Give the script, or the IR of an earlier stage."
    )


def _check(path: Path, excerpt: Excerpt) -> None:
    if len(excerpt.text) > IR_LIMIT:
        raise _too_large(path)
    if "xla.gpu.triton" in excerpt.text:
        raise ReproError(
            f"{path} is StableHLO, whose Triton IR is in a bytecode that only XLA reads.\n"
            "Pass debug=True to pallas_call, and give what that prints."
        )
    depth = 0
    for token in re.finditer(STRING + r"|//.*|[{}]", excerpt.text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth > NESTING_LIMIT:
            line = excerpt.line_in_file(excerpt.text.count("\n", 0, token.start()) + 1)
            raise ReproError(
                f"{path}, line {line}: the IR is nested more than {NESTING_LIMIT} deep, which is the limit."
            )
