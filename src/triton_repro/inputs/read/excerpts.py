"""Reads an IR file or a log, and gives the pieces of IR that may have failed, likeliest first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.inputs.read.ir_blocks import FoundBlocks, IrBlock, find_blocks
from triton_repro.inputs.read.ir_window import IR_LIMIT, Window, language_of, read_window, window_in
from triton_repro.inputs.read.logs.streams import numbered_streams
from triton_repro.lang.ir.lit import Header, passes_in_pipeline, read_header
from triton_repro.lang.ir.parser import NESTING_LIMIT
from triton_repro.model.errors import ReproError
from triton_repro.worker.shared.locations import STRING

CLEAN_COPY = (
    "For a clean copy, run one process with TRITON_REPRODUCER_PATH=crash, "
    "and give the newest file whose name starts with `crash`."
)
MIXED = f"Several processes wrote at once, and their IR is mixed beyond repair. {CLEAN_COPY}"

_DUMP_HEADER = "// -----// IR Dump"
_SUFFIXES = {
    ".ll": "llvm",
    ".llir": "llvm",
    ".ptx": "ptx",
    ".mlir": "mlir",
    ".ttir": "mlir",
    ".ttgir": "mlir",
    ".glir": "mlir",
}
_BEFORE_A_COMMENT = re.compile(r"(?m)^.*?(?=(?://|;) (?:RUN|Triton|Target|Stage|Options|Environment):)")
_STARTS_WITH_RUN = re.compile(r"(?:[ \t]*(?://(?! ?RUN:).*)?\n)*[ \t]*// ?RUN:")
_REPRODUCER = re.compile(r'\{-#\s*external_resources:\s*\{\s*mlir_reproducer:(?:.*?pipeline: "([^\n]*)")?.*', re.S)


@dataclass(frozen=True)
class Excerpt:
    """One module, with what the input says of how it was compiled."""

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
    is_dump: bool = False
    is_superseded: bool = False  # its process printed a later dump, so it got past this one
    input_name: str = ""  # for messages
    not_run: Sequence[str] = ()  # the IR of the input that is in no excerpt

    @property
    def passes(self) -> list[str]:
        """Return every pass that the input names for this module, the most telling first."""
        return [*self.reproduces, *self.header.pipeline, *reversed(self.history)]

    def line_in_file(self, line: int) -> int:
        """Return where a line of `text` is in the file. Both count from 1."""
        return self.numbers[max(0, min(line, len(self.numbers)) - 1)]


def read_excerpts(path: Path) -> list[Excerpt]:
    """Return the modules of an IR file or a log, the likeliest to have failed first.

    Raises ReproError if there is none that can be compiled.
    """
    return _excerpts_of(read_window(path), str(path), path.suffix.lower())


def excerpts_in(text: str, name: str) -> list[Excerpt]:
    """Return the same for a log that is not a file of its own, such as a notebook's outputs."""
    return _excerpts_of(window_in(text), name, ".log")


def _excerpts_of(window: Window, name: str, suffix: str) -> list[Excerpt]:
    header = read_header(_BEFORE_A_COMMENT.sub("", window.head))
    language = _language_by_content(window)
    found, log_text = _blocks_in(window, is_log=language is None)
    blocks = found.blocks
    language = language or _language_by_name(suffix, window, header, blocks)
    excerpts = list(_from_blocks(blocks, header))
    if language:
        excerpts = [*_from_file(language, window.text, header), *excerpts]
    if not excerpts:
        raise _nothing_found(name, window, blocks)
    _require_usable(name, excerpts[0])
    if suffix == ".glir" and not header.stage:  # Triton's name for what Gluon's front end gives
        header = replace(header, stage="glir")
    source = window.text if language else log_text
    is_mixed = any(block.is_mixed for block in blocks)
    not_run = _too_large_among(excerpts, name)
    if not language:
        not_run += _left_out_of_a_log(name, window, found)
    return [
        replace(excerpt, header=header, source=source, is_mixed=is_mixed, input_name=name, not_run=not_run)
        for excerpt in excerpts
        if len(excerpt.text) <= IR_LIMIT
    ]


def _too_large_among(excerpts: Sequence[Excerpt], name: str) -> list[str]:
    lines = [excerpt.numbers[0] for excerpt in excerpts if len(excerpt.text) > IR_LIMIT]
    return [f"the IR at line {line} of {name}: it is larger than {IR_LIMIT >> 20} MiB" for line in lines]


def _left_out_of_a_log(name: str, window: Window, found: FoundBlocks) -> list[str]:
    """Name the IR that is in no excerpt. A dump that is cut off is not named, since the one before it leads to it."""
    parts = []
    if window.leaves_ir_out:
        last_line = window.first_line + window.text.rstrip("\n").count("\n")
        parts.append(
            f"the IR outside lines {window.first_line}-{last_line} of {name}: only that much of a large log is read"
        )
    if found.dropped:
        parts.append(f"{found.dropped} of the earlier modules in {name}: only the last ones are read")
    for block in found.blocks:
        if not block.complete and not block.is_dump and any("func" in line for line in block.lines):
            parts.append(f"the IR at line {block.numbers[0]} of {name}: it is cut off")
    return parts


def _language_by_content(window: Window) -> str | None:
    """Return the language of a file that is plainly IR, and no log."""
    if window.first_line != 1 or _DUMP_HEADER in window.text:
        return None
    return language_of(window.text)


def _language_by_name(suffix: str, window: Window, header: Header, blocks: Sequence[IrBlock]) -> str | None:
    """Return the language of a lit test, or of a file with no block. The parser then says what is wrong with it."""
    if window.first_line != 1 or not window.text.strip():
        return None
    is_lit_test = _STARTS_WITH_RUN.match(window.text) and _DUMP_HEADER not in window.text and not header.stage
    if is_lit_test:
        return _SUFFIXES.get(suffix, "mlir")
    return None if blocks else _SUFFIXES.get(suffix)


def _blocks_in(window: Window, *, is_log: bool) -> tuple[FoundBlocks, str]:
    """Return the blocks of IR, and the text without a log's prefixes."""
    lines = enumerate(window.text.split("\n"), window.first_line)
    if not is_log:
        return find_blocks([lines]), window.text
    streams = numbered_streams(lines)
    blocks = find_blocks(((line.number, line.text) for line in stream) for stream in streams)
    return blocks, "\n".join(line.text for stream in streams for line in stream)


def _from_file(language: str, text: str, header: Header) -> Iterator[Excerpt]:
    """Yield all of a file or, of MLIR, each part between lines of `// -----`."""
    if language != "mlir":
        yield Excerpt(language, text, range(1, text.count("\n") + 2), header, is_file=True)
        return
    first_line = 1
    for part in re.split(r"(?m)^// -----$", text):
        last_line = first_line + part.count("\n")
        excerpt = Excerpt(language, part, range(first_line, last_line + 1), header, is_file=True)
        if reproducer := _REPRODUCER.search(part):
            pipeline = tuple(passes_in_pipeline(reproducer[1] or ""))
            excerpt = replace(excerpt, text=part[: reproducer.start()], reproduces=pipeline)
        yield excerpt
        first_line = last_line


def _from_blocks(blocks: Sequence[IrBlock], header: Header) -> Iterator[Excerpt]:
    """Yield the whole blocks: reproducers, then dumps, then the rest, and of each kind the last first."""
    whole = [block for block in reversed(blocks) if block.complete]
    note = None
    if blocks and not blocks[-1].complete:
        note = f"The IR at line {blocks[-1].numbers[0]} is cut off, so the IR before it was taken."
    for block in sorted(whole, key=lambda block: (not block.pipeline, not block.history)):
        pipeline = tuple(passes_in_pipeline(block.pipeline or ""))
        excerpt = Excerpt(block.language, block.text, block.numbers, header, pipeline, block.history)
        excerpt = replace(excerpt, is_dump=block.is_dump, is_superseded=block.is_superseded)
        yield excerpt if pipeline else replace(excerpt, note=note)


def _nothing_found(name: str, window: Window, blocks: Sequence[IrBlock]) -> ReproError:
    """Return the error for a file with no whole module."""
    if language_of(window.head) and window.size > IR_LIMIT:
        return _too_large(name)
    if mixed := next((block for block in blocks if block.is_mixed), None):
        return ReproError(f"{name}, line {mixed.numbers[-1]}: other IR starts in the middle of this module.\n{MIXED}")
    if blocks:
        return ReproError(
            f"{name}, line {blocks[-1].numbers[0]}: the IR that starts here is cut off at line "
            f"{blocks[-1].numbers[-1]}, and there is no other.\nGive the whole log, or the script."
        )
    return ReproError(
        f"{name} holds no IR, and is neither a script nor a bundle.\n"
        "If it is your program, put `--` before it. "
        "For a log with IR, run the program again with MLIR_ENABLE_DUMP=1 and give all that it prints on stderr."
    )


def _too_large(name: str) -> ReproError:
    return ReproError(
        f"{name}: its IR is larger than {IR_LIMIT >> 20} MiB, the limit for one module. "
        "Give the script, or the IR of an earlier stage."
    )


def _require_usable(name: str, excerpt: Excerpt) -> None:
    """Raise ReproError for IR that is too large, too deep, or not Triton's."""
    if len(excerpt.text) > IR_LIMIT:
        raise _too_large(name)
    if "xla.gpu.triton" in excerpt.text:
        raise ReproError(
            f"{name} is StableHLO, whose Triton IR is in a bytecode that only XLA reads.\n"
            "Pass debug=True to pallas_call, and give what that prints."
        )
    if line := _first_line_too_deep(excerpt.text):
        raise ReproError(
            f"{name}, line {excerpt.line_in_file(line)}: the IR is nested more than {NESTING_LIMIT} deep, "
            "which is the limit."
        )


def _first_line_too_deep(text: str) -> int | None:
    depth = 0
    for token in re.finditer(STRING + r"|//.*|[{}]", text):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
        if depth > NESTING_LIMIT:
            return text.count("\n", 0, token.start()) + 1
    return None
