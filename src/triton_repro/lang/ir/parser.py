"""Reads the generic form as MLIR prints it. Other syntax is first reprinted by the compiler that knows it."""

from __future__ import annotations

import itertools
import re
from typing import NoReturn

from triton_repro.lang.ir.brackets import end_of_group, items_of
from triton_repro.lang.ir.syntax import Block, Module, Operation, Region, Value

NESTING_LIMIT = 100

_SPACE = re.compile(r"(?:\s+|//.*)*")
_FIRST_OPERATION = re.compile(r'^[ \t]*(?:%[^=\n]*= )?"', re.MULTILINE)
_RESULTS = re.compile(r"%[^=]*=")
_NAME = re.compile(r'"([^"]+)"')
_LABEL = re.compile(r"\^[\w$.-]+")
_TYPE_NAME = re.compile(r"[!\w$.]+")
_TRAILING_LOCATION = re.compile(r"(.*?) (loc\(.*)", re.DOTALL)


class ParseError(ValueError):
    pass


def parse(text: str) -> Module:
    """Parse a module in the generic form. Raise ParseError for any other text."""
    return _Parser(text).module()


class _Parser:
    """A recursive descent. Each method reads what it is named after, from `_at` on."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._ids = itertools.count()
        self._scopes: list[dict[str, Value]] = [{}]
        self._used_early: dict[str, Value] = {}  # a later block may define what an earlier one uses
        self._types: dict[Value, str] = {}
        self._locations: dict[Value, str] = {}

    def module(self) -> Module:
        start = _FIRST_OPERATION.search(self._text) or self._fail("an operation")
        self._at = start.start()
        root = self._operation()
        if self._used_early:
            raise ParseError(f"{min(self._used_early)} is never defined")
        after = self._text[self._at :].lstrip()
        return Module(root, self._types, self._locations, self._text[: start.start()], after)

    def _operation(self) -> Operation:
        defined = self._match(_RESULTS)
        name = self._match(_NAME) or self._fail("the name of an operation")
        operation = Operation(next(self._ids), name[1:-1])
        operands = self._group("(") or self._fail("operands")
        operation.operands = [self._use(operand) for operand in items_of(operands)]
        operation.successors = items_of(self._group("["))
        operation.properties = self._group("<")[1:-1]
        if self._skip("("):
            operation.regions.append(self._region())
            while self._skip(","):
                operation.regions.append(self._region())
            self._expect(")")
        operation.attributes = self._group("{")
        self._expect(":")
        self._group("(")  # each operand has the type of its definition
        self._expect("->")
        types = items_of(self._group("(")) if self._next() == "(" else [self._type()]
        names = _result_names(defined)
        if len(names) != len(types):
            self._fail(f"{len(names)} result types")
        operation.results = [self._define(*result) for result in zip(names, types, strict=True)]
        if self._skip("loc"):
            operation.location = "loc" + self._group("(")
        return operation

    def _region(self) -> Region:
        self._expect("{")
        if len(self._scopes) > NESTING_LIMIT:
            self._fail(f"at most {NESTING_LIMIT} nested regions")
        self._scopes.append({})
        blocks: Region = []
        while not self._skip("}"):
            block = Block("^entry", [], [])
            if label := self._match(_LABEL):
                block = Block(label, [self._argument(each) for each in items_of(self._group("("))], [])
                self._expect(":")
            while self._next() not in ("^", "}"):
                block.operations.append(self._operation())
            if not label and not block.operations:
                self._fail("a block")
            blocks.append(block)
        self._scopes.pop()
        return blocks

    def _argument(self, text: str) -> Value:
        name, _, rest = text.partition(":")
        rest = rest.strip()
        located = _TRAILING_LOCATION.fullmatch(rest)
        value = self._define(name.strip(), located[1] if located else rest)
        if located:
            self._locations[value] = located[2]
        return value

    def _type(self) -> str:
        name = self._match(_TYPE_NAME) or self._fail("a type")
        if self._text.startswith("<", self._at):
            return name + self._group("<")
        return name

    def _define(self, name: str, kind: str) -> Value:
        name = name.removesuffix("#0")
        value = self._used_early.pop(name) if name in self._used_early else next(self._ids)
        self._scopes[-1][name] = value
        self._types[value] = kind
        return value

    def _use(self, name: str) -> Value:
        name = name.removesuffix("#0")
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
        return self._used_early.setdefault(name, next(self._ids))

    def _next(self) -> str:
        """Skip spaces and comments, and return the next character without reading it."""
        space = _SPACE.match(self._text, self._at)
        if space:
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _skip(self, text: str) -> bool:
        """Read `text` if it comes next, and say whether it did."""
        self._next()
        found = self._text.startswith(text, self._at)
        if found:
            self._at += len(text)
        return found

    def _expect(self, text: str) -> None:
        if not self._skip(text):
            self._fail(f"`{text}`")

    def _match(self, pattern: re.Pattern[str]) -> str:
        """Read and return what the pattern matches next, which may be nothing."""
        self._next()
        found = pattern.match(self._text, self._at)
        if not found:
            return ""
        self._at = found.end()
        return found[0]

    def _group(self, bracket: str) -> str:
        """Read and return a whole group with its brackets, or nothing if `bracket` does not come next."""
        if self._next() != bracket:
            return ""
        start = self._at
        end = end_of_group(self._text, start)
        if end < 0:
            self._fail(f"an end to this `{bracket}`")
        self._at = end
        return self._text[start:end]

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._at) + 1
        raise ParseError(f"line {line}: expected {expected}")


def _result_names(text: str) -> list[str]:
    """Name each result: `%a, %b:2 =` → %a#0, %b#0, %b#1."""
    groups = re.findall(r"(%[\w$.-]+)(?::(\d{1,6}))?", text)
    return [f"{name}#{index}" for name, count in groups for index in range(int(count or 1))]
