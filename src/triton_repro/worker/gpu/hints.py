"""Checks a kernel's hints to the compiler against its values. Where a hint has two readings, either will do."""

from __future__ import annotations

from typing import Any

import numpy as np


def false_multiple(values: Any, factors: list[int], unit: int) -> str | None:
    """Say why a `multiple_of` is false, or return None.

    It speaks of the first value in each run of consecutive ones. `unit` is the step in such a run.
    """
    continues = [_steps(values, axis) == unit for axis in range(values.ndim)]
    along = max(range(values.ndim), key=lambda axis: (continues[axis].sum(), -factors[axis]))
    starts = values[~np.logical_or.reduce(continues)]
    wrong = starts[starts % factors[along] != 0]
    return f"a value is not a multiple of {factors[along]}" if wrong.size else None


def false_run(values: Any, lengths: list[int], step: int) -> str | None:
    """Say why a `max_contiguous` or `max_constancy` is false, or return None.

    They promise groups of that length, in which each value is `step` more than the one before.
    """
    promised = [(axis, length) for axis, length in enumerate(lengths) if min(length, values.shape[axis]) > 1]
    for axis, length in promised:
        inside = np.arange(values.shape[axis]) % length != 0
        if (np.compress(inside, _steps(values, axis), axis) == step).all():
            return None
    what = "consecutive" if step else "equal"
    return f"the values are not {what} in groups of {promised[0][1]}" if promised else None


def before_the_clamp(values: Any, step: int) -> Any:
    """Return a row of offsets without its clamped or wrapped end: [32, 33, 34, 0, 0] → [32, 33, 34].

    Any other values are returned whole.
    """
    if values.ndim != 1:
        return values
    breaks = np.flatnonzero(np.diff(values) != step)
    if not breaks.size:
        return values
    run, rest = np.split(values, [breaks[0] + 1])
    return run if rest.max() <= run[-1] else values


def _steps(values: Any, axis: int) -> Any:
    """Return how far each value is from the one before, and -1 for the first."""
    return np.diff(values, axis=axis, prepend=np.take(values, [0], axis) + 1)
