"""Takes a log apart by its structure: what stands before each line, and which process wrote it.

No logger is known by name. Some lines of Triton's are known to start in the first column, so what stands before
those is a prefix. A field of the prefix tells writers apart if each one's lines nest better alone than mixed.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

PREFIX_LIMIT = 300  # characters
SHAPES_LIMIT = 8  # kinds of prefix in one log
_LANDMARKS_READ = 200  # the last
_LANDMARKS_SAMPLED, _LINES_SAMPLED = 20, 300
_LINES_AHEAD = 64
_FIELDS_TRIED = 32  # as names of a writer

_COLOUR = re.compile(r"(?:\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
_LANDMARK = re.compile(
    r'// -----// IR Dump |#[\w.]+ = (?:#\w+\.|affine_|loc\()|\{-#|"builtin\.module"\(|; ModuleID = |target triple = '
    r"|(?<![\w.])module(?: @\S+)? (?:attributes \{|\{$)|\.version \d+\.\d+$|Traceback \(most recent call last\):"
    r"|Triton compilation failed: |metadata: \{'signature'"
    r"|import triton(?:\.language as tl)?$|@triton(?:\.jit$|_heuristics\.)"
)
_GOES_ON = re.compile(r"\s|#|module\b")
_PART = re.compile(r"(?P<field>(?:[\w./+-]|(?<=\d)[:,](?=\d))+)|(?P<space>\s+)|.")
_CLOCK = re.compile(r"\d:\d\d")


@dataclass(slots=True)
class Line:
    number: int
    text: str
    fields: tuple[str, ...] = ()
    shape: tuple[str, ...] = ()  # of its wrappers, outermost first: lines of one shape have the same fields
    writer: tuple[str, ...] = ()


def streams_of(text: str) -> list[str]:
    """The text of each writer, without prefixes, JSON and colour codes. Lines with no prefix are one writer's."""
    lines = enumerate(text.replace("\r\n", "\n").removesuffix("\n").split("\n"), 1)
    return ["".join(f"{line.text}\n" for line in stream) for stream in numbered_streams(lines)]


def numbered_streams(numbered: Iterable[tuple[int, str]]) -> list[list[Line]]:
    """In the order of their first lines. Each line keeps its number in the log."""
    lines = _unwrapped([Line(number, without_colours(text)) for number, text in numbered])
    _strip_prefixes(lines)
    for shaped in _grouped(lines, (line.shape for line in lines)):
        _find_writers(shaped)
    return _grouped(lines, ((bool(line.shape), *line.writer) for line in lines))


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "[" in text else text


def _grouped(lines: Sequence[Line], keys: Iterable[object]) -> list[list[Line]]:
    groups: dict[object, list[Line]] = collections.defaultdict(list)
    for line, key in zip(lines, keys, strict=True):
        groups[key].append(line)
    return list(groups.values())


def _landmark(text: str) -> re.Match[str] | None:
    return _LANDMARK.search(text, 0, 2 * PREFIX_LIMIT)


def _unwrapped(lines: list[Line]) -> list[Line]:
    """Of JSON lines, the message is the value that holds landmarks, and the other values are fields."""
    if not any('{"' in line.text and line.text.rstrip(", ").endswith("}") for line in lines):
        return lines
    records = [_record(line.text) for line in lines]
    values = (item for record in records for item in record.items())
    votes = collections.Counter(
        key for key, value in values if any(map(_landmark, without_colours(value).splitlines()))
    )
    if not votes:
        return lines
    key = votes.most_common(1)[0][0]
    # Docker keeps each line's end, and cuts a long line into several records.
    keeps_ends = 2 * sum(record.get(key, "").endswith("\n") for record in records) > sum(key in r for r in records)
    unwrapped, is_open = list[Line](), False
    rests: dict[int, list[str]] = collections.defaultdict(list)  # of the lines that were cut, by their index
    for line, record in zip(lines, records, strict=True):
        if (message := record.pop(key, None)) is None:
            unwrapped.append(line)
            continue
        texts = without_colours(message).replace("\r\n", "\n").removesuffix("\n").split("\n")
        if is_open:
            rests[len(unwrapped) - 1].append(texts.pop(0))
        unwrapped += [Line(line.number, text, tuple(record.values()), ("json", *record)) for text in texts]
        is_open = keeps_ends and not message.endswith("\n")
    for index, rest in rests.items():
        unwrapped[index].text += "".join(rest)
    return unwrapped


def _record(text: str) -> dict[str, str]:
    start = text.find('{"', 0, PREFIX_LIMIT)
    if start >= 0 and text.rstrip(", ").endswith("}"):
        with contextlib.suppress(ValueError, RecursionError):
            return dict(_flattened("", json.loads(text[start:].rstrip(", "))))
    return {}


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key[-PREFIX_LIMIT:]}.{name}", inner)
    else:
        yield key, str(value).encode(errors="replace").decode()  # JSON can spell half of a character


def _strip_prefixes(lines: list[Line]) -> None:
    patterns = _prefix_patterns(lines)
    opened: Line | None = None
    shapes: dict[tuple[str, ...], tuple[str, ...]] = {}  # one copy of each
    for line in lines if patterns else ():
        if found := next(filter(None, (pattern.match(line.text) for pattern in patterns)), None):
            line.text, line.fields = line.text[found.end() :], (*line.fields, *map(sys.intern, found.groups()))
            line.shape = shapes.setdefault(shape := (*line.shape, found.re.pattern), shape)
            opened = line if _landmark(line.text) else None
        elif opened and (line.text == "}" or _GOES_ON.match(line.text)):  # a logger got many lines at once
            line.shape, line.fields = opened.shape, opened.fields
        else:
            opened = None


def _prefix_patterns(lines: Sequence[Line]) -> list[re.Pattern[str]]:
    """The longest first."""
    marks = [(at, mark.start()) for at, line in enumerate(lines) if (mark := _landmark(line.text)) and mark.start()]
    gaps: dict[str, int] = {}
    for at, start in reversed(marks[-_LANDMARKS_READ:]):
        ahead = [line.text for line in lines[at + 1 : at + _LINES_AHEAD] if line.text.strip()]
        if start <= PREFIX_LIMIT and (shared := _shared_prefix(lines[at].text[:start], ahead)):
            shape, gap = shared
            if shape in gaps or len(gaps) < SHAPES_LIMIT:
                gaps[shape] = min(gap, gaps.get(shape, gap))  # a landmark may be indented
    return [re.compile(rf"{shape}(?:\s{{{gaps[shape]}}}|\s*$)") for shape in sorted(gaps, key=len, reverse=True)]


def _shared_prefix(prefix: str, ahead: Sequence[str]) -> tuple[str, int] | None:
    """A pattern for the words of `prefix` that the next lines have too, and how many spaces follow those."""
    ends = [word.end() for word in re.finditer(r"\S+", prefix)]
    if not ends or not ahead or prefix.lstrip().startswith(("//", ";")):
        return None
    first = re.compile(_shape(prefix[: ends[0]]))
    if not first.match(ahead[0]) and _GOES_ON.match(ahead[0]):
        return None
    alike = list(itertools.islice(filter(first.match, ahead), 2))
    for end in reversed(ends) if alike else ():
        shape = _shape(prefix[:end])
        found = [re.match(shape, text) for text in alike]
        if all(match and not ((mark := _landmark(match.string)) and mark.start() < match.end()) for match in found):
            return shape, len(prefix) - end if end == ends[-1] else 1
    return None


def _shape(prefix: str) -> str:
    """Punctuation stays as it is, and so does a plain word at the end, which could be taken for a line's first."""

    def pattern(part: re.Match[str]) -> str:
        text, is_last = part[0], part.end() == len(prefix)
        if part["space"] or part["field"] is None:
            return r"\s*" if part["space"] else re.escape(text)
        field = _field_like(part)
        if any(map(str.isdigit, text)):
            return rf"\s*(?=[^\s\d]{{0,40}}\d){field}" if text[0].isdigit() else field
        if is_last and re.fullmatch("[A-Z]{4,}|[A-Z][a-z]{2}", text):  # a level or a month
            return r"([A-Z]{4,}|[A-Z][a-z]{2})\b"
        return re.escape(text) if is_last or not text.strip("./+-") else field

    return _PART.sub(pattern, prefix).replace(r"\s*\s*", r"\s*")


def _field_like(part: re.Match[str]) -> str:
    """Return a pattern for a field, such as `node1` or `12:00:01,500`.

    Before another `:` or `,` it has a fixed number of them, or a line of such numbers could match in countless ways.
    """
    joints = "*"
    if part.string.startswith((":", ","), part.end()):
        joints = f"{{{part[0].count(':') + part[0].count(',')}}}"
    return rf"([\w./+-]+(?:(?<=\d)[:,]\d[\w./+-]*){joints})(?![\w./+-])"


def _find_writers(lines: list[Line]) -> None:
    if not lines[0].fields:
        return
    marks = [at for at, line in enumerate(lines) if _landmark(line.text)][-_LANDMARKS_SAMPLED:]
    sample = [
        lines[at] for at in sorted({at for mark in marks for at in range(len(lines))[mark : mark + _LINES_SAMPLED]})
    ]
    candidates = [index for index in range(len(lines[0].fields)) if _takes_turns(line.fields[index] for line in sample)]
    del candidates[_FIELDS_TRIED:]

    def disorder(indexes: list[int]) -> tuple[int, int]:
        """With as few breaks, more writers are likelier if they all print one landmark, as ranks do."""
        groups = _grouped(sample, [tuple(line.fields[at] for at in indexes) for line in sample])
        seen = [{mark[0] for line in group if (mark := _landmark(line.text))} for group in groups]
        return sum(map(_breaks, groups)), -len(groups) if seen and set.intersection(*seen) else 0

    chosen: list[int] = []
    for _ in candidates:  # a host, and then a process on it
        if (best := min([chosen, *([*chosen, index] for index in candidates)], key=disorder)) is chosen:
            break
        chosen = best
    for line in lines:
        line.writer = tuple(line.fields[at] for at in chosen)


def _takes_turns(values: Iterable[str]) -> bool:
    """Writers do, and time only passes."""
    turns = [value for value, _ in itertools.groupby(values)]
    return len(turns) > len(set(turns)) and not _CLOCK.search(turns[0])


def _breaks(lines: Sequence[Line]) -> int:
    """How often a line is indented in a way that cannot follow from the line before."""
    count, before, depth = 0, "", 0
    for line in lines:
        if (code := line.text.strip()) and not code.startswith(("^", "~")):
            indent = len(line.text) - len(line.text.lstrip())
            if before.endswith(("{", "(", "{-#")):
                count += indent <= depth and not code.startswith(("}", ")"))
            elif indent > depth:
                count += not before.endswith(":") and not before.startswith('File "')
            elif indent < depth:
                count += before.startswith("%") and not code.startswith("}")
            before, depth = code, indent
    return count
