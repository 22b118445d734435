"""Types and attributes stay text. This is all that we need to know of their syntax."""

from __future__ import annotations

import re

_TOKEN = re.compile(r'(?<!\\)"(?:[^"\\]|\\.)*"|->|[<>]=(?= )|[()\[\]{}<>,]')
_DEPTH = {**dict.fromkeys("([{<", 1), **dict.fromkeys(")]}>", -1)}


def end_of_group(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, or -1."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += _DEPTH.get(token[0], 0)
        if depth == 0:
            return token.end()
    return -1


def items_of(group: str) -> list[str]:
    """Split a group at its own commas: `[a, b<c, d>]` → `a` and `b<c, d>`."""
    items = []
    depth = 0
    start = 1
    for token in _TOKEN.finditer(group):
        depth += _DEPTH.get(token[0], 0)
        if depth == 0 or (depth == 1 and token[0] == ","):
            items.append(group[start : token.start()].strip())
            start = token.end()
    return [] if items == [""] else items


def entries_of(dictionary: str) -> dict[str, str]:
    """Read a dictionary of attributes: `{a = 1, b}` → a: `1`, b: `unit`."""
    found = (re.fullmatch(r'("(?:[^"\\]|\\.)*"|[^\s=]+)(?:\s*=\s*(.*))?', item, re.S) for item in items_of(dictionary))
    return {entry[1]: entry[2] or "unit" for entry in found if entry}


def dictionary_of(entries: dict[str, str]) -> str:
    """Write a dictionary of attributes, or nothing if it is empty."""
    if not entries:
        return ""
    return listed([f"{name} = {value}" for name, value in entries.items()], "{}")


def listed(items: list[str], brackets: str) -> str:
    """Write the items between the two characters of `brackets`."""
    return brackets[0] + ", ".join(items) + brackets[1]
