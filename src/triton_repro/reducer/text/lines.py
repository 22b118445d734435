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
_NUMBERED = re.compile(r'(?m)"[^"\n]*"|%(?P<value>\d+)\b|^(?P<label>\d+):')  # a string matches so that it is skipped
_PTXAS_ERROR = re.compile(r"\b(?:error|fatal)\s*: (?!Ptx assembly aborted)(.*)")


@dataclass(frozen=True)
class Rewrite:
    """An edit that removes lines, or puts `text` in their place."""

    numbers: tuple[int, ...]  # as in the first program
    text: str | None = None

    @property
    def key(self) -> Rewrite:
        return self


@dataclass(frozen=True, eq=False)
class LinesProgram:
    """A text whose lines keep their numbers through edits."""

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
            return replace(self.template, text=re.sub(r",(?=\n\))", "", text))  # no comma after the last parameter
        return replace(self.template, text=without_unused_metadata(_without_lost_attributes(text)))

    @cached_property
    def size(self) -> tuple[int, ...]:
        return len(self.lines), sum(map(len, self.lines.values()))

    @cached_property
    def functions(self) -> list[dict[int, str]]:
        """Return the lines from each LLVM `define` to the next. Each function has its own names for values."""
        if not self.is_llvm:
            return []
        functions: list[dict[int, str]] = [{}]
        for number, line in self.lines.items():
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
            definitions = (_DEFINED.match(line) for number, line in function.items() if number in changed)
            if gone := {found[1] for found in definitions if found}:
                lines.update({number: _undefined(lines[number], gone) for number in function if number in lines})
        return replace(self, lines=lines)

    def learn(self, outcome: Outcome) -> LinesProgram | None:
        """Reject a program that ptxas has new complaints about, such as of a removed declaration.

        The oracle cannot, because only the first complaint names the failure.
        """
        return self if _complaints(outcome) <= self.complaints else None


def _undefined(line: str, names: set[str]) -> str:
    """Write `undef` for each of these values."""
    return _LOCAL.sub(lambda value: "undef" if value[0] in names else value[0], line)


def _without_lost_attributes(text: str) -> str:
    """Remove each `#3` whose `attributes #3 = ...` line is gone."""
    defined = set(re.findall(r"(?m)^attributes( #\d+)", text))
    return re.sub(r"(?m) #\d+(?=$| [{!#])", lambda group: group[0] if group[0] in defined else "", text)


def _complaints(outcome: Outcome) -> frozenset[str]:
    return frozenset(text for error in outcome.facts.exception for text in _PTXAS_ERROR.findall(error.text))


def _with_named_values(text: str) -> str:
    """Give names to numbered values and blocks, and to each entry block. Older LLVM allows no gaps in the numbers."""

    def name_entry(function: re.Match[str]) -> str:
        arguments = len(re.findall(r"%\d+[,)]", function[0]))
        return f"{function[0]}{arguments}:\n"

    text = re.sub(r"(?m)^define .*\{\n(?![\w.$-]+:)", name_entry, text)
    return _NUMBERED.sub(_named, text)


def _named(found: re.Match[str]) -> str:
    if found["value"]:
        return f"%v{found['value']}"
    if found["label"]:
        return f"v{found['label']}:"
    return found[0]


def remove_lines(program: LinesProgram) -> Iterator[Rewrite]:
    """Remove each line, from the last to the first. In LLVM IR, what a line defined becomes `undef`."""
    frame = _LLVM_FRAME if program.is_llvm else _ASSEMBLY_FRAME
    called = set(_GLOBAL.findall("\n".join(line for line in program.lines.values() if line.startswith(" "))))
    for number, line in reversed(program.lines.items()):
        # Only a recent LLVM reads the call of an intrinsic that is not declared.
        is_needed = line.startswith("declare ") and not called.isdisjoint(_GLOBAL.findall(line))
        if not frame.match(line) and not is_needed:
            yield Rewrite((number,))


def remove_scopes(program: LinesProgram) -> Iterator[Rewrite]:
    """Remove a whole `{ ... }` inside a PTX function, since a call in it takes several lines."""
    if program.is_llvm:
        return
    numbers = list(program.lines)
    opened = []
    for at, line in enumerate(program.lines.values()):
        if line.count("{") > line.count("}"):
            opened.append(at)
        elif line.count("{") < line.count("}") and opened:
            start = opened.pop()
            if opened:
                yield Rewrite(tuple(numbers[start : at + 1]))


def remove_functions(program: LinesProgram) -> Iterator[Rewrite]:
    """Remove a function that is not a kernel, up to whatever is declared next."""
    numbers = list(program.lines)
    starts = [at for at, line in enumerate(program.lines.values()) if _TOP_LEVEL.match(line)]
    for start, end in itertools.pairwise([*starts, len(numbers)]):
        if _HELPER.match(program.lines[numbers[start]]):
            yield Rewrite(tuple(numbers[start:end]))


def flatten_blocks(program: LinesProgram) -> Iterator[Rewrite]:
    """Remove the branches, labels and phis of an LLVM function, and all its exits but the last."""
    if not program.is_llvm:
        return
    control: list[int] = []
    exits: list[int] = []
    for number, line in program.lines.items():
        if _LABEL.match(line) or re.match(r"\s*(?:br |\S+ = phi )", line):
            control.append(number)
        elif re.match(r"\s*(?:ret|unreachable)\b", line):
            exits.append(number)
        elif line == "}":
            yield Rewrite((*control, *exits[:-1]))
            control = []
            exits = []


def drop_parameters(program: LinesProgram) -> Iterator[Rewrite]:
    """Remove the parameters and attributes of an LLVM function that uses none of its parameters."""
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
    """Run the passes until no single edit works. May raise OutOfTime."""
    while reduction.run(_PASSES):
        reduction.forget_rejections()
