"""Edits Python text in place. No line moves, so a Case's origins stay true."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from triton_repro.model.python_text import parse_module


@dataclass(frozen=True, order=True)
class Span:
    """A piece of source from (line, column) to (line, column). As in `ast`, lines count from 1, and bytes from 0."""

    start: tuple[int, int]
    end: tuple[int, int]

    @classmethod
    def of(cls, node: ast.expr) -> Span:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return cls((node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset))

    @classmethod
    def of_word(cls, word: str, line: int, column: int) -> Span:
        return cls((line, column), (line, column + len(word.encode())))


def splice(source: str, edits: Iterable[tuple[Span, str]]) -> str:
    """Replace each span by its text. Of edits that overlap, the first in the source wins."""
    data = source.encode()
    line_starts = [0, *accumulate(len(line) + 1 for line in data.split(b"\n"))]

    def offset(line: int, column: int) -> int:
        return line_starts[line - 1] + column

    pieces = []
    done = 0
    for span, text in sorted(edits):
        start = offset(*span.start)
        if start >= done:
            lines_lost = span.end[0] - span.start[0] - text.count("\n")
            pieces += [data[done:start], text.encode(), b"\n" * lines_lost]
            done = offset(*span.end)
    return b"".join([*pieces, data[done:]]).decode()


def statement_line(source: str, line: int) -> int:
    """Return the first line of the innermost statement that covers `line`."""
    return max((statement.lineno for statement in statements_around(source, line)), default=line)


def statements_around(source: str, line: int) -> list[ast.stmt]:
    """Return the statements that cover `line`, outermost first."""
    nodes = ast.walk(parse_module(source))
    return [node for node in nodes if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)]
