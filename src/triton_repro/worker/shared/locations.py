"""Takes the locations out of MLIR text, in any syntax. They hold paths, and names from the user's source."""

from __future__ import annotations

import re

STRING = r'"(?:[^"\\\n]|\\.)*"?'  # one that is never closed ends with its line, or each quote would start a search
_START = re.compile(rf"{STRING}|(?P<alias>^#loc\w* = )?(?: |(?<![\w.#]))loc\(", re.MULTILINE)
_BRACKET = re.compile(rf"{STRING}|[()]")


def without_locations(text: str) -> str:
    kept, position, searched = [], 0, 0
    while found := _START.search(text, searched):
        searched = found.end()
        if found[0].startswith('"'):
            continue
        depth = 1
        for bracket in _BRACKET.finditer(text, searched):
            depth += {"(": 1, ")": -1}.get(bracket[0], 0)
            if not depth:
                kept.append(text[position : found.start()])
                position = searched = bracket.end() + bool(found["alias"])  # an alias takes its line with it
                break
        else:
            break
    return "".join(kept) + text[position:]
