"""Puts text into GitHub's Markdown so that it stays text."""

from __future__ import annotations

import re

_SPECIAL = re.compile(r"([\\`*<>|~$]|\](?=[(:]|$)|&(?=#?\w+;)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9]))")
_NOTIFIES = re.compile(r"(?<!\w)(@\w[\w/-]*|#\d+)")  # GitHub would ping that user, or link that issue
# What may be more than text in a heading. A star or an angle bracket between spaces is not,
# and neither is the underscore in `name_`, which cannot begin an emphasis.
_ACTIVE = re.compile(r"[\\`~$]|\*(?! )|(?<! )\*|<(?![ =])|\][(\[]|&#?\w|(?<![A-Za-z0-9])_|#$")


def text(value: object) -> str:
    """Escape `value` as one line of plain text."""
    words = _NOTIFIES.split(re.sub(r"\s+", " ", str(value)))
    # The odd parts are what the pattern matched.
    escaped = "".join(code(word) if index % 2 else _SPECIAL.sub(r"\\\1", word) for index, word in enumerate(words))
    return re.sub(r"^[#+=-]", r"\\\g<0>", escaped)


def code(value: object) -> str:
    """Write `value` as inline code, on one line."""
    line = " ".join(str(value).split()) or " "
    ticks = _longer_than_any_in(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def unescaped(value: object) -> str:
    """Write `value` with no backslash added, for a title that people copy from the raw text. It is code if need be."""
    line = " ".join(str(value).split())
    return code(line.replace("`", "'")) if _ACTIVE.search(line) or _NOTIFIES.search(line) else line


def cell(value: object) -> str:
    """Write `value` as code in a table, where a bar would end the cell even inside code."""
    return code(value).replace("|", "\\|")


def sentence(value: str) -> str:
    """Escape a sentence in which backticks mark code."""
    parts = re.split(r"`([^`]*)`", " ".join(value.split()))
    return "".join(code(part) if index % 2 else text(part) for index, part in enumerate(parts))


def block(value: str, language: str = "") -> str:
    """Put `value` into a fenced block that nothing in it can close."""
    fence = _longer_than_any_in(value, 3)
    return f"{fence}{language}\n{value.rstrip()}\n{fence}"


def _longer_than_any_in(value: str, least: int) -> str:
    """Return a run of at least `least` backticks that is longer than any in `value`."""
    longest = max(map(len, re.findall("`+", value)), default=0)
    return "`" * max(least, longest + 1)
