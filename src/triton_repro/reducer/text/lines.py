"""Reduction by lines, with just enough knowledge of LLVM IR and PTX to keep most candidates valid."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from triton_repro.lang.ir.debug_info import is_llvm, without_unused_metadata
from triton_repro.model.case import IrCase
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import EVERYTHING, Pass

# What makes the file a kernel for its target. Without it a fixed compiler would still refuse the file.
_LLVM_FRAME = re.compile(r"define |\}|target |!nvvm\.annotations|!\d+ = |[\w.$-]+:|\s*(?:ret|br|unreachable)\b")
_ASSEMBLY_FRAME = re.compile(r"\s*(?:\.(?:version|target|address_size|amdgcn_target)\b|[(){}]\s*$|ret;)|.*\.entry\b")
_TOP_LEVEL = re.compile(r"[.@!%]|(?:define|declare|attributes|target) ")
_HELPER = re.compile(r"(?:\.\w+\s+)*\.func\b|define (?![^@]*_kernel )")
_DEFINED = re.compile(r"\s*(%[\w.$-]+) = ")
_LOCAL = re.compile(r"%[\w.$-]+")
_GLOBAL = re.compile(r"@[\w.$-]+")
_LABEL = re.compile(r"([\w.$-]+):")
_PTXAS_ERROR = re.compile(r"\b(?:error|fatal)\s*: (?!Ptx assembly aborted)(.*)")


@dataclass(frozen=True)
class Rewrite:
    """Lines, by their number in the first program, and what each becomes: nothing, unless `text` says."""

    numbers: tuple[int, ...]
    text: str | None = None

    @property
    def key(self) -> Rewrite:
        return self


@dataclass(frozen=True, eq=False)
class LinesProgram:
    lines: dict[int, str]
    template: IrCase
    is_llvm: bool
    complaints: frozenset[str]  # all that ptxas said of the first program

    @classmethod
    def of(cls, case: IrCase, outcome: Outcome) -> LinesProgram:
        llvm = not case.is_mlir and is_llvm(case.text)
        text = _with_named_values(case.text) if llvm else case.text
        lines = (re.sub(r"\s; preds = .*|^\s*(?://|; ).*", "", line).rstrip() for line in text.split("\n"))
        return cls(dict(enumerate(filter(None, lines))), case, llvm, _complaints(outcome))

    @cached_property
    def case(self) -> IrCase:
        text = "\n".join(self.lines.values()) + "\n"
        if not self.is_llvm:
            return replace(self.template, text=re.sub(r",(?=\n\))", "", text))
        groups = set(re.findall(r"(?m)^attributes( #\d+)", text))
        text = re.sub(r"(?m) #\d+(?=$| [{!#])", lambda group: group[0] * (group[0] in groups), text)
        return replace(self.template, text=without_unused_metadata(text))

    @cached_property
    def size(self) -> tuple[int, ...]:
        return len(self.lines), sum(map(len, self.lines.values()))

    @cached_property
    def functions(self) -> list[dict[int, str]]:
        """The lines from each LLVM `define` to the next. Each has its own names for values."""
        functions: list[dict[int, str]] = [{}]
        for number, line in self.lines.items() if self.is_llvm else ():
            if line.startswith("define "):
                functions.append({})
            functions[-1][number] = line
        return functions[1:]

    @property
    def extent(self) -> str:
        return f"{len(self.lines):,} lines"

    def apply(self, edits: Sequence[Rewrite]) -> LinesProgram:
        changed = {number: edit.text for edit in reversed(edits) for number in edit.numbers}
        lines = {number: text for number, old in self.lines.items() if (text := changed.get(number, old))}
        for function in self.functions:
            gone = {
                found[1] for number in function if number in changed and (found := _DEFINED.match(function[number]))
            }
            lines.update({number: _undefined(lines[number], gone) for number in function if gone and number in lines})
        return replace(self, lines=lines)

    def learn(self, outcome: Outcome) -> LinesProgram | None:
        """Only the first complaint names the failure, and a removed declaration would add more after it."""
        return self if _complaints(outcome) <= self.complaints else None


def _undefined(line: str, names: set[str]) -> str:
    return _LOCAL.sub(lambda value: "undef" if value[0] in names else value[0], line)


def _complaints(outcome: Outcome) -> frozenset[str]:
    return frozenset(text for error in outcome.facts.exception for text in _PTXAS_ERROR.findall(error.text))


def _with_named_values(text: str) -> str:
    """Older LLVM wants numbered values and blocks without gaps, so they get names. So does each entry block."""

    def name_entry(function: re.Match[str]) -> str:
        arguments = len(re.findall(r"%\d+[,)]", function[0]))
        return f"{function[0]}{arguments}:\n"

    text = re.sub(r"(?m)^define .*\{\n(?![\w.$-]+:)", name_entry, text)
    return re.sub(r'(?m)"[^"\n]*"|(%)(\d+)\b|^(\d+:)', lambda each: _named(*each.group(0, 1, 2, 3)), text)


def _named(whole: str, sigil: str | None, number: str | None, label: str | None) -> str:
    return f"%v{number}" if sigil else f"v{label}" if label else whole


def remove_lines(program: LinesProgram) -> Iterator[Rewrite]:
    """From the last to the first. In LLVM IR, what a line defined becomes `undef`."""
    frame = _LLVM_FRAME if program.is_llvm else _ASSEMBLY_FRAME
    called = set(_GLOBAL.findall("\n".join(line for line in program.lines.values() if line.startswith(" "))))
    for number, line in reversed(program.lines.items()):
        # Only a recent LLVM reads the call of an intrinsic that is not declared.
        is_needed = line.startswith("declare ") and not called.isdisjoint(_GLOBAL.findall(line))
        if not frame.match(line) and not is_needed:
            yield Rewrite((number,))


def remove_scopes(program: LinesProgram) -> Iterator[Rewrite]:
    """A `{ ... }` inside a PTX function goes whole, since a call in it takes several lines."""
    numbers, opened = list(program.lines), []
    for at, line in enumerate(() if program.is_llvm else program.lines.values()):
        if line.count("{") > line.count("}"):
            opened.append(at)
        elif line.count("{") < line.count("}") and opened:
            start = opened.pop()
            if opened:
                yield Rewrite(tuple(numbers[start : at + 1]))


def remove_functions(program: LinesProgram) -> Iterator[Rewrite]:
    """A function that is no kernel goes, up to whatever is declared next."""
    numbers = list(program.lines)
    starts = [at for at, line in enumerate(program.lines.values()) if _TOP_LEVEL.match(line)]
    for start, end in itertools.pairwise([*starts, len(numbers)]):
        if _HELPER.match(program.lines[numbers[start]]):
            yield Rewrite(tuple(numbers[start:end]))


def flatten_blocks(program: LinesProgram) -> Iterator[Rewrite]:
    """An LLVM function loses its branches, labels and phis, and all but its last exit."""
    control: list[int] = []
    exits: list[int] = []
    for number, line in program.lines.items() if program.is_llvm else ():
        if _LABEL.match(line) or re.match(r"\s*(?:br |\S+ = phi )", line):
            control.append(number)
        elif re.match(r"\s*(?:ret|unreachable)\b", line):
            exits.append(number)
        elif line == "}":
            yield Rewrite((*control, *exits[:-1]))
            control, exits = [], []


def drop_parameters(program: LinesProgram) -> Iterator[Rewrite]:
    """An LLVM function that uses none of its parameters loses them, and its attributes."""
    for function in program.functions:
        head, *body = function.values()
        found = re.fullmatch(r"(define [^@]*@[^(]+)\((.*)\)[^)]*\{", head)
        if found and set(_LOCAL.findall(found[2])).isdisjoint(_LOCAL.findall("\n".join(body))):
            yield Rewrite((min(function),), f"{found[1]}() {{")


_PASSES: list[Pass[LinesProgram]] = [
    Pass(flatten_blocks),
    Pass(remove_lines, EVERYTHING),
    Pass(remove_scopes, EVERYTHING),
    Pass(remove_functions, EVERYTHING),
    Pass(drop_parameters),
]


def reduce_lines(reduction: Reduction[LinesProgram]) -> None:
    """Ends when no single edit works. May raise OutOfTime."""
    while reduction.run(_PASSES):
        reduction.forget_rejections()
