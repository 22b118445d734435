"""Finds what a logger puts before each line, such as `[rank1] 12:00:01 `, and takes it off.

The text before a landmark is a prefix if the next lines start in a like way. It is made into a pattern, its *shape*,
which has a group for each value that may change from line to line.
"""

import itertools
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from triton_repro.inputs.read.logs.lines import PREFIX_LIMIT, Line, find_landmark

SHAPES_LIMIT = 8  # kinds of prefix in one log
_LANDMARKS_READ = 200  # the last
_LINES_AHEAD = 64
_LINES_COMPARED = 2

_CONTINUES_IR = re.compile(r"\s|#|module\b")
_PART = re.compile(r"(?P<field>(?:[\w./+-]|(?<=\d)[:,](?=\d))+)|(?P<space>\s+)|.")
_LEVEL_OR_MONTH = "[A-Z]{4,}|[A-Z][a-z]{2}"


class _Prefix(NamedTuple):
    shape: str
    spaces: int  # between it and the text


def strip_prefixes(lines: Sequence[Line]) -> None:
    """Move the prefix of each line from its text into its fields and its shape."""
    patterns = _prefix_patterns(lines)
    if not patterns:
        return
    shapes: dict[tuple[str, ...], tuple[str, ...]] = {}  # one copy of each, to save memory
    # A logger that gets many lines at once puts its prefix only before the first.
    message_start: Line | None = None
    for line in lines:
        if prefix := _first_match(patterns, line.text):
            shape = (*line.shape, prefix.re.pattern)
            line.shape = shapes.setdefault(shape, shape)
            line.fields = (*line.fields, *map(sys.intern, prefix.groups()))
            line.text = line.text[prefix.end() :]
            message_start = line if find_landmark(line.text) else None
        elif message_start and (line.text == "}" or _CONTINUES_IR.match(line.text)):
            line.shape = message_start.shape
            line.fields = message_start.fields
        else:
            message_start = None


def _first_match(patterns: Sequence[re.Pattern[str]], text: str) -> re.Match[str] | None:
    for pattern in patterns:
        if found := pattern.match(text):
            return found
    return None


def _prefix_patterns(lines: Sequence[Line]) -> list[re.Pattern[str]]:
    """Return a pattern for each kind of prefix in the log, the longest first."""
    spaces: dict[str, int] = {}  # by shape
    for index, column in reversed(_shifted_landmarks(lines)[-_LANDMARKS_READ:]):
        if column > PREFIX_LIMIT:
            continue
        ahead = [line.text for line in lines[index + 1 : index + _LINES_AHEAD] if line.text.strip()]
        prefix = _shared_prefix(lines[index].text[:column], ahead)
        if prefix and (prefix.shape in spaces or len(spaces) < SHAPES_LIMIT):
            # The fewest spaces are the logger's, since a landmark may be indented.
            spaces[prefix.shape] = min(prefix.spaces, spaces.get(prefix.shape, prefix.spaces))
    return [re.compile(rf"{shape}(?:\s{{{spaces[shape]}}}|\s*$)") for shape in sorted(spaces, key=len, reverse=True)]


def _shifted_landmarks(lines: Sequence[Line]) -> list[tuple[int, int]]:
    """Return the index of the line, and the column, of each landmark that has something before it."""
    landmarks = (find_landmark(line.text) for line in lines)
    return [(index, landmark.start()) for index, landmark in enumerate(landmarks) if landmark and landmark.start()]


def _shared_prefix(before: str, ahead: Sequence[str]) -> _Prefix | None:
    """Return the longest run of words at the start of `before` that the lines `ahead` have too."""
    word_ends = [word.end() for word in re.finditer(r"\S+", before)]
    if not word_ends or not ahead or before.lstrip().startswith(("//", ";")):
        return None
    alike = _lines_that_start_like(before[: word_ends[0]], ahead)
    if not alike:
        return None
    for end in reversed(word_ends):
        shape = _shape_of(before[:end])
        if all(_has_prefix(text, shape) for text in alike):
            return _Prefix(shape, len(before) - end if end == word_ends[-1] else 1)
    return None


def _lines_that_start_like(word: str, ahead: Sequence[str]) -> list[str]:
    """Return the next few lines whose first word has the shape of `word`."""
    pattern = re.compile(_shape_of(word))
    if not pattern.match(ahead[0]) and _CONTINUES_IR.match(ahead[0]):
        return []  # the IR goes on with no prefix, so the word is prose
    return list(itertools.islice(filter(pattern.match, ahead), _LINES_COMPARED))


def _has_prefix(text: str, shape: str) -> bool:
    """Tell whether a line starts with `shape`, and that takes no part of a landmark."""
    prefix = re.match(shape, text)
    if prefix is None:
        return False
    landmark = find_landmark(text)
    return landmark is None or landmark.start() >= prefix.end()


def _shape_of(prefix: str) -> str:
    """Return a pattern for the prefixes that differ from this one only in their values."""
    return _PART.sub(_pattern_for, prefix).replace(r"\s*\s*", r"\s*")


def _pattern_for(part: re.Match[str]) -> str:
    """Return the pattern for one part of a prefix: a run of spaces, a punctuation mark or a field."""
    text = part[0]
    if part["space"]:
        return r"\s*"
    if part["field"] is None or not text.strip("./+-"):
        return re.escape(text)
    if text[0].isdigit():  # a number may be padded
        return rf"\s*(?=[^\s\d]{{0,40}}\d){_field_like(part)}"
    is_last = part.end() == len(part.string)
    if not is_last or any(map(str.isdigit, text)):
        return _field_like(part)
    if re.fullmatch(_LEVEL_OR_MONTH, text):
        return rf"({_LEVEL_OR_MONTH})\b"
    return re.escape(text)  # as a field, a plain word at the end would match the first word of any line


def _field_like(part: re.Match[str]) -> str:
    """Return a pattern for a field, such as `node1` or `12:00:01,500`.

    Before another `:` or `,` it has a fixed number of them, or a line of such numbers could match in countless ways.
    """
    joints = "*"
    if part.string.startswith((":", ","), part.end()):
        joints = f"{{{part[0].count(':') + part[0].count(',')}}}"
    return rf"([\w./+-]+(?:(?<=\d)[:,]\d[\w./+-]*){joints})(?![\w./+-])"
