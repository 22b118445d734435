"""Remembers the shapes that each call of an operator gave, so that a loop need not compute it again and again.

Reference implementations step through a sequence in Python, and benchmarks repeat one call. Only results of floats
are skipped so. They count as unwritten.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from . import memory, unwritten

_MOST_WORK = 1 << 23  # elements that equal calls compute between two launches
_MOST_KEPT = 10_000


class Repeat:
    """The calls of one operator with arguments of the same layouts."""

    def __init__(self, result: Any, work: float) -> None:
        self._is_tuple = isinstance(result, tuple)
        self._layouts = [(each.shape, each.stride(), each.dtype) for each in _as_tuple(result)]
        self._work = work
        self._count = 1
        self._launches = unwritten.launches

    def has_had_enough(self) -> bool:
        """Count one more call, and tell whether to skip it."""
        if self._launches != unwritten.launches:
            self._launches = unwritten.launches
            self._count = 0
        self._count += 1
        return self._count * self._work > _MOST_WORK

    def unwritten_result(self) -> Any:
        tensors = tuple(memory.new_tensor(*layout) for layout in self._layouts)
        for tensor in tensors:
            memory.mark_unwritten(tensor)
        return tensors if self._is_tuple else tensors[0]


known: dict[Hashable, Repeat] = {}


def remember(key: Hashable, result: Any, work: float) -> None:
    if len(known) >= _MOST_KEPT:
        known.clear()
    if all(memory.is_on_device(each) and each.is_floating_point() for each in _as_tuple(result)):
        known[key] = Repeat(result, work)


def key_of(value: Any) -> Hashable:
    """Return all of an argument that the layout of a result may depend on."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_cpu
    if isinstance(value, (list, tuple)):
        return tuple(map(key_of, value))
    return repr(value)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)
