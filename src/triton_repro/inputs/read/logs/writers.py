"""Finds which fields of a prefix name the process that wrote the line.

A field tells writers apart if the lines of each of its values nest better alone than mixed.
"""

import itertools
import re
from collections.abc import Iterable, Sequence

from triton_repro.inputs.read.logs.lines import Line, find_landmark, grouped

_LINES_SAMPLED = 6000
_LINES_PER_LANDMARK = 300
_FIELDS_TRIED = 32

_CLOCK = re.compile(r"\d:\d\d")


def mark_writers(lines: Sequence[Line]) -> None:
    """Set the writer of each line. All of them have one shape."""
    if not lines[0].fields:
        return
    sample = _sample_of(lines)
    columns = range(len(lines[0].fields))
    candidates = [column for column in columns if _takes_turns(line.fields[column] for line in sample)]
    chosen = _best_columns(sample, candidates[:_FIELDS_TRIED])
    for line in lines:
        line.writer = _values_at(line, chosen)


def _values_at(line: Line, columns: Sequence[int]) -> tuple[str, ...]:
    return tuple(line.fields[column] for column in columns)


def _sample_of(lines: Sequence[Line]) -> list[Line]:
    """Return the lines that follow the last landmarks. Each of hundreds of ranks may have printed the same one."""
    starts = [index for index, line in enumerate(lines) if find_landmark(line.text)]
    indexes: set[int] = set()
    for start in reversed(starts):
        if len(indexes) >= _LINES_SAMPLED:
            break
        indexes.update(range(start, min(start + _LINES_PER_LANDMARK, len(lines))))
    return [lines[index] for index in sorted(indexes)]


def _takes_turns(values: Iterable[str]) -> bool:
    """Tell whether a value comes back after another. A writer's name does, and a counter never does."""
    turns = [value for value, _ in itertools.groupby(values)]
    return len(turns) > len(set(turns)) and not _CLOCK.search(turns[0])


def _best_columns(sample: Sequence[Line], candidates: Sequence[int]) -> list[int]:
    """Add one column at a time, for as long as that helps: first a host, say, and then a process on it."""
    chosen: list[int] = []
    for _ in candidates:
        longer = [[*chosen, column] for column in candidates]
        best = min([chosen, *longer], key=lambda columns: _disorder(sample, columns))
        if best is chosen:
            break
        chosen = best
    return chosen


def _disorder(sample: Sequence[Line], columns: Sequence[int]) -> tuple[int, int]:
    """Rate a split of the lines by these columns. Lower is better.

    With as few breaks, more writers are likelier if they all print one landmark, as ranks do.
    """
    writers = grouped(sample, lambda line: _values_at(line, columns))
    breaks = sum(map(_count_breaks, writers))
    if writers and set.intersection(*map(_landmarks_in, writers)):
        return breaks, -len(writers)
    return breaks, 0


def _landmarks_in(lines: Iterable[Line]) -> set[str]:
    return {landmark[0] for line in lines if (landmark := find_landmark(line.text))}


def _count_breaks(lines: Iterable[Line]) -> int:
    """Count the lines that are indented in a way that cannot follow from the line before."""
    count = 0
    code_before = ""
    indent_before = 0
    for line in lines:
        code = line.text.strip()
        if not code or code.startswith(("^", "~")):  # a block's label, or the marks under a traceback's line
            continue
        indent = len(line.text) - len(line.text.lstrip())
        if not _may_follow(code_before, code, indent - indent_before):
            count += 1
        code_before = code
        indent_before = indent
    return count


def _may_follow(before: str, code: str, step: int) -> bool:
    """Tell whether `code` can follow `before` in IR or Python, when it is indented by `step` more."""
    if before.endswith(("{", "(", "{-#")):
        return step > 0 or code.startswith(("}", ")"))
    if step > 0:
        return before.endswith(":") or before.startswith('File "')
    if step < 0:
        return code.startswith("}") or not before.startswith("%")
    return True
