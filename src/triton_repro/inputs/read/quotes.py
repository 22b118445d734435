"""The commands and failures that an input quotes beside its IR."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.lang.ir.commands import COMMAND_LIMIT, parse_command
from triton_repro.lang.ir.lit import passes_in_flags

_LINES_KEPT = 200  # the last, of each kind
_LINE_LIMIT = 2000

_CONTINUATION = re.compile(r"\\\n(?:[ \t]*(?://|>)(?:[ \t]*RUN:)?)?")
_OF_FAILURE = re.compile(
    r"Assertion |UNREACHABLE|LLVM ERROR|error *:|fatal *:|Segmentation|SIGSEGV|std::|\(\): |corrupt"
)
_OF_CHECK = re.compile(r"expected-(?:error|note|remark|warning)|//\s*[A-Z][A-Z0-9_-]*:(?<!NOTE:)")
_OPT = re.compile(r"(?<![\w-])(?:triton[\w-]{0,30}|mlir)[-_]opt(?:-\d+|\.exe)?(?=[\s\"',])")
_END_OF_COMMAND = re.compile(r"`|</code>|\.(?:\s|$)")
_PASS_LIKE = re.compile(r"(?<![\w.#!/])(?:[Tt]riton|[Cc]onvert|[Gg]luon|[Aa]llocate|nvws|NVWS|nvgpu|NVGPU)[\w-]{5,80}")


@dataclass(frozen=True)
class Quotes:
    pipelines: Sequence[tuple[str, ...]] = ()  # of each triton-opt command, the last first
    error_lines: Sequence[str] = ()  # that may report a failure
    names: Sequence[str] = ()  # words that may be passes, in letters and digits alone


def quotes_in(text: str) -> Quotes:
    """Return what the last lines of each kind quote."""
    lines = _CONTINUATION.sub(" ", text).split("\n")
    commands = [line[:COMMAND_LIMIT] for line in lines if "-opt" in line or "_opt" in line]
    errors = [line[:_LINE_LIMIT] for line in lines if _OF_FAILURE.search(line) and not _OF_CHECK.search(line)]
    prose = [line[:_LINE_LIMIT] for line in lines if _may_name_a_pass(line)]
    pipelines = (pipeline for line in reversed(commands[-_LINES_KEPT:]) for pipeline in _pipelines_in(line))
    names = (bare_name(word) for line in prose[-_LINES_KEPT:] for word in _PASS_LIKE.findall(line))
    return Quotes(list(dict.fromkeys(filter(None, pipelines))), errors[-_LINES_KEPT:], list(dict.fromkeys(names)))


def _may_name_a_pass(line: str) -> bool:
    return "%" not in line and "IR Dump" not in line and bool(_PASS_LIKE.search(line))


def bare_name(word: str) -> str:
    """Return the form in which a pass's class and its flag mostly agree: TritonGPUCoalesce, tritongpu-coalesce."""
    return re.sub(r"[^a-z0-9]|pass$", "", word.lower())


def _pipelines_in(line: str) -> Iterator[tuple[str, ...]]:
    """Yield the passes of each triton-opt command in a line."""
    if not (start := _OPT.search(line)):
        return
    command = _END_OF_COMMAND.split(line[start.start() :])[0]
    if command[len(start[0]) :].startswith(("',", '",')):  # a list of words, as Python prints it
        command = re.sub(r"""(["']),\s*(?=["'])""", r"\1 ", command[len(start[0])] + command.partition("]")[0])
    elif "Program arguments" in line[: start.start()]:  # LLVM prints the words without their quotes
        command = " ".join(f"'{word}'" if "=" in word else word for word in _unquoted_words(command))
    for pipe in parse_command(command):
        commands = [[word.rstrip(",:") for word in call.words] for call in pipe if call.is_opt]
        yield tuple(spelling for words in commands for spelling in passes_in_flags(words))


def _unquoted_words(command: str) -> list[str]:
    """Split a command that has lost its quotes. `--a=x=1 y=2 f.mlir` has two words: an option has no dash."""
    return re.split(r" +(?!\w[\w-]*=)", re.sub("[\"']", "", command))
