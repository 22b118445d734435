"""A line of a log, and the landmarks by which its structure is found.

A landmark is text that Triton, Inductor or Python always prints from the first column. So whatever stands before one
was added by a logger.
"""

import collections
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

PREFIX_LIMIT = 300  # characters

_COLOUR = re.compile(r"(?:\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
_LANDMARK = re.compile(
    r'// -----// IR Dump |#[\w.]+ = (?:#\w+\.|affine_|loc\()|\{-#|"builtin\.module"\(|; ModuleID = |target triple = '
    r"|(?<![\w.])module(?: @\S+)? (?:attributes \{|\{$)|\.version \d+\.\d+$|Traceback \(most recent call last\):"
    r"|Triton compilation failed: |metadata: \{'signature'"
    r"|import triton(?:\.language as tl)?$|@triton(?:\.jit$|_heuristics\.)"
)


@dataclass(slots=True)
class Line:
    """It is changed in place as its wrappers come off, since a log may have a million of them."""

    number: int
    text: str
    fields: tuple[str, ...] = ()  # the values in its wrappers, such as a host and a time
    shape: tuple[str, ...] = ()  # of its wrappers, outermost first: lines of one shape have the same fields
    writer: tuple[str, ...] = ()  # the fields that name the process which wrote it


def find_landmark(text: str) -> re.Match[str] | None:
    """Return the first landmark near the start of a line."""
    return _LANDMARK.search(text, 0, 2 * PREFIX_LIMIT)


def without_colours(text: str) -> str:
    """Remove a terminal's colour codes, also in the spellings of syslog and `cat -v`."""
    return _COLOUR.sub("", text) if "[" in text else text


def grouped(lines: Iterable[Line], key: Callable[[Line], Hashable]) -> list[list[Line]]:
    """Group the lines by `key`, in the order of each group's first line."""
    groups: dict[Hashable, list[Line]] = collections.defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return list(groups.values())
