"""Takes the locations out of MLIR text, in any syntax. They hold paths, and names from the user's source."""

from __future__ import annotations

import re

STRING = r'"(?:[^"\\\n]|\\.)*"?'  # one that is never closed ends with its line, or each quote would start a search
_STRING_OR_LOCATION = re.compile(rf"{STRING}|(?P<alias>^#loc\w* = )?(?: |(?<![\w.#]))loc\(", re.MULTILINE)
_STRING_OR_BRACKET = re.compile(rf"{STRING}|[()]")


def without_locations(text: str) -> str:
    kept = []
    kept_until = 0
    position = 0
    while found := _STRING_OR_LOCATION.search(text, position):
        position = found.end()
        if found[0].startswith('"'):
            continue
        end = _after_closing_bracket(text, position)
        if end is None:
            break
        if found["alias"]:  # it takes its line with it
            end += 1
        kept.append(text[kept_until : found.start()])
        kept_until = position = end
    return "".join(kept) + text[kept_until:]


def _after_closing_bracket(text: str, start: int) -> int | None:
    """Return the place after the bracket that closes the one before `start`, or None if it stays open."""
    depth = 1
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] == "(":
            depth += 1
        elif token[0] == ")":
            depth -= 1
        if depth == 0:
            return token.end()
    return None
