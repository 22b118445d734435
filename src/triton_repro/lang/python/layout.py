"""Prints a module for people: blank lines between definitions, and long calls broken over lines."""

from __future__ import annotations

import ast
import itertools
import re

from triton_repro.lang.python.syntax import text

LINE_WIDTH = 100

_INDENT = "    "
# Brackets and commas. Strings match too, so that those inside them are passed over.
_STRUCTURE = re.compile(r"""(?<!\\)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|[][(){},]""")


def render(module: ast.Module) -> str:
    lines: list[str] = []
    previous = None
    for statement in module.body:
        if previous:
            lines += _blank_lines_between(previous, statement)
        for line in text(statement).split("\n"):
            lines += _wrapped(line)
        previous = statement
    return "\n".join(lines) + "\n"


def _blank_lines_between(first: ast.stmt, second: ast.stmt) -> list[str]:
    if hasattr(first, "body") or hasattr(second, "body"):
        return ["", ""]
    if isinstance(first, ast.Import | ast.ImportFrom) and isinstance(second, ast.Assign):
        return [""]
    return []


def _wrapped(line: str) -> list[str]:
    """Break a long line inside its longest pair of brackets: the items go on one line if they fit, else one on each."""
    if len(line) <= LINE_WIDTH or "'''" in line or '"""' in line:
        return [line]
    marks = max(_outer_groups(line), key=lambda group: group[-1] - group[0], default=[0])
    opening = marks[0]
    closing = marks[-1]
    if closing - opening < 2:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    pieces = [line[opening + 1 : closing]]
    if len(indent + _INDENT + pieces[0]) > LINE_WIDTH:
        cuts = [*(mark + 1 for mark in marks[:-1]), closing]  # each item keeps its comma
        pieces = [line[start:end].strip() for start, end in itertools.pairwise(cuts)]
    middle = [part for piece in pieces if piece for part in _wrapped(indent + _INDENT + piece)]
    return [line[: opening + 1], *middle, indent + line[closing:]]


def _outer_groups(line: str) -> list[list[int]]:
    """Return where each outermost bracket opens, has its commas, and closes. Return nothing if one is left open."""
    groups: list[list[int]] = []
    depth = 0
    for found in _STRUCTURE.finditer(line):
        if found[0] in ("(", "[", "{"):
            if depth == 0:
                groups.append([found.start()])
            depth += 1
        elif found[0] in (")", "]", "}"):
            depth -= 1
            if depth == 0:
                groups[-1].append(found.start())
        elif found[0] == "," and depth == 1:
            groups[-1].append(found.start())
    return [] if depth else groups
