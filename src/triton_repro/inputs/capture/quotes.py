"""The commands and failures that an input quotes beside its IR."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.lang.ir.commands import COMMAND_LIMIT, parse_command
from triton_repro.lang.ir.lit import passes_in_flags
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.identity import is_memory_fault
from triton_repro.model.kinds import compare
from triton_repro.runners.diagnosis import failure_in

_LINES_KEPT = 200  # the last, of each kind
_LINE_LIMIT = 2000
_SHOWN = 300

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
    failures: Sequence[Failure] = ()
    names: Sequence[str] = ()  # words that may be passes, in letters and digits alone

    def agree_with(self, failure: Failure) -> bool:
        return not self.failures or any(_is_alike(quoted, failure) for quoted in self.failures)

    def held_to(self, suspect: Suspect, failure: Failure) -> Suspect:
        """Says so if `failure` is not the one that the input reports."""
        if self.agree_with(failure):
            return suspect
        note = f"The input quotes: {' '.join((self.failures[0].message or 'a segmentation fault').split())[:_SHOWN]}"
        caveat = "This is not the failure that the input reported, so it may be another bug."
        return replace(suspect, notes=[*suspect.notes, note], caveats=[*suspect.caveats, caveat])


def quotes_in(text: str) -> Quotes:
    lines = re.sub(r"\\\n(?:[ \t]*(?://|>)(?:[ \t]*RUN:)?)?", " ", text).split("\n")
    commands = [line[:COMMAND_LIMIT] for line in lines if "-opt" in line or "_opt" in line]
    failing = [line[:_LINE_LIMIT] for line in lines if _OF_FAILURE.search(line) and not _OF_CHECK.search(line)]
    prose = [
        line[:_LINE_LIMIT] for line in lines if "%" not in line and "IR Dump" not in line and _PASS_LIKE.search(line)
    ]
    pipelines = (pipeline for line in reversed(commands[-_LINES_KEPT:]) for pipeline in _pipelines_in(line))
    return Quotes(
        list(dict.fromkeys(filter(None, pipelines))),
        [failure for line in failing[-_LINES_KEPT:] if (failure := failure_in(line))],
        list(dict.fromkeys(bare_name(word) for line in prose[-_LINES_KEPT:] for word in _PASS_LIKE.findall(line))),
    )


def bare_name(word: str) -> str:
    """A pass's class and its flag are mostly alike in this form: TritonGPUCoalesce and tritongpu-coalesce."""
    return re.sub(r"[^a-z0-9]|pass$", "", word.lower())


def _pipelines_in(line: str) -> Iterator[tuple[str, ...]]:
    if not (start := _OPT.search(line)):
        return
    command = _END_OF_COMMAND.split(line[start.start() :])[0]
    if command[len(start[0]) :].startswith(("',", '",')):  # a list of words, as Python prints it
        command = re.sub(r"""(["']),\s*(?=["'])""", r"\1 ", command[len(start[0])] + command.partition("]")[0])
    elif "Program arguments" in line[: start.start()]:  # LLVM prints the words without their quotes
        command = " ".join(f"'{word}'" if "=" in word else word for word in _unquoted_words(command))
    for pipe in parse_command(command):
        calls = (call for call in pipe if call.is_opt)
        yield tuple(spelling for call in calls for spelling in passes_in_flags([w.rstrip(",:") for w in call.words]))


def _unquoted_words(command: str) -> list[str]:
    """`--a=x=1 y=2 f.mlir` has two words: an option of a pass starts with no dash."""
    return re.split(r" +(?!\w[\w-]*=)", re.sub("[\"']", "", command))


def _is_alike(quoted: Failure, seen: Failure) -> bool:
    """A quote has no stage or stack, may be cut off, and may be from a release whose files have other names."""
    if not quoted.message:
        return is_memory_fault(seen)
    if compare(seen, replace(quoted, stage=seen.stage, pass_name=seen.pass_name)) is Verdict.SAME:
        return True
    ours, theirs = seen.signature, quoted.signature
    if quoted.kind is seen.kind is Kind.ASSERTION and not quoted.generic:
        ours, theirs = ours.partition(": ")[2], theirs.partition(": ")[2]
    return bool(ours) and ours.startswith(theirs.rstrip(".…").partition("<")[0])
