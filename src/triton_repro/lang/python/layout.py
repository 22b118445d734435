"""Prints a module for people: blank lines between definitions, and long calls broken over lines."""

from __future__ import annotations

import ast
import itertools
import re

from triton_repro.lang.python.syntax import text

LINE_WIDTH = 100

_STRUCTURE = re.compile(r"""(?<!\\)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|[][(){},]""")


def render(module: ast.Module) -> str:
    lines: list[str] = []
    for before, node in zip([None, *module.body], module.body, strict=False):
        if before and (hasattr(before, "body") or hasattr(node, "body")):
            lines += ["", ""]
        elif isinstance(before, ast.Import | ast.ImportFrom) and isinstance(node, ast.Assign):
            lines.append("")
        lines += [part for line in text(node).split("\n") for part in _wrapped(line)]
    return "\n".join(lines) + "\n"


def _wrapped(line: str) -> list[str]:
    """Breaks inside the longest pair of parentheses: its contents on one line if they fit, else one on each."""
    if len(line) <= LINE_WIDTH or "'''" in line or '"""' in line:
        return [line]
    depth = 0
    groups: list[list[int]] = []  # for each outermost bracket, where it opens, has its commas, and closes
    for found in _STRUCTURE.finditer(line):
        depth -= found[0] in ")]}"
        if found[0] in "([{" and depth == 0:
            groups.append([found.start()])
        elif groups and (found[0], depth) in ((",", 1), (")", 0), ("]", 0), ("}", 0)):
            groups[-1].append(found.start())
        depth += found[0] in "([{"
    marks = max(groups, key=lambda marks: marks[-1] - marks[0], default=[0])
    if marks[-1] - marks[0] < 2 or depth:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    inside = [line[marks[0] + 1 : marks[-1]]]
    if len(indent) + 4 + len(inside[0]) > LINE_WIDTH:
        inside = [line[start + 1 : end + (end != marks[-1])].strip() for start, end in itertools.pairwise(marks)]
    middle = [part for piece in inside if piece for part in _wrapped(f"{indent}    {piece}")]
    return [line[: marks[0] + 1], *middle, indent + line[marks[-1] :]]
