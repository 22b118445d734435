"""Compares the measures of each compile with the first Triton's."""

import collections
from collections.abc import Hashable, Iterator, Sequence

from triton_repro.model.outcome import Outcome
from triton_repro.scan.column import Column
from triton_repro.scan.summary import Change

# A smaller change of compile time may be noise.
_LEAST_SECONDS = 0.5
_LEAST_RATIO = 1.5


def find_changes(columns: Sequence[Column]) -> list[Change]:
    """Return the changes, with the largest first."""
    changes = [change for column in columns if column.first for change in _changes_in(column, column.first)]
    return sorted(changes, key=_size, reverse=True)


def _changes_in(column: Column, first: Column) -> Iterator[Change]:
    earlier: dict[Hashable, list[Outcome]] = collections.defaultdict(list)
    for key, outcome in first.outcomes.items():
        earlier[first.recording.compiles[key].identity].append(outcome)
    for key, outcome in column.outcomes.items():
        each = column.recording.compiles[key]
        if len(earlier[each.identity]) != 1:  # where two compiles cannot be told apart, neither is compared
            continue
        target = column.recording.target_of(key).name
        after = _numbers(outcome)
        for measure, before in _numbers(earlier[each.identity][0]).items():
            if measure in after and _has_changed(measure, before, after[measure]):
                yield Change(each.kernel, target, column.compiler.name, measure, before, after[measure], each.label)


def _numbers(outcome: Outcome) -> dict[str, float]:
    measures = outcome.facts.measures
    return {name: round(value, 2) for name, value in measures.items() if isinstance(value, int | float)}


def _has_changed(measure: str, before: float, after: float) -> bool:
    if measure != "seconds":
        return before != after
    shorter, longer = sorted([before, after])
    return longer - shorter >= _LEAST_SECONDS and longer >= _LEAST_RATIO * shorter


def _size(change: Change) -> tuple[float, float]:
    """Return the ratio and then the difference. The ratio comes first, since measures have different units."""
    difference = abs(change.after - change.before)
    return difference / max(change.after, change.before), difference
