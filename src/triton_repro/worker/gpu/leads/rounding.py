"""Finds the lines that round more than their types suggest: TF32, 16-bit accumulators, and atomic sums of floats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .events import Access, Notes, Operation, floats_of

if TYPE_CHECKING:
    from ...protocol.common import TargetSpec

_NARROW = {"fp16": "float16", "bf16": "bfloat16"}
_ROUNDS = frozenset({"fadd", "fsub", "fma", "fp_trunc", "fp_to_fp", "dot", "sum"})
_CARRIES = _ROUNDS | {"fmul", "fp_ext", "select"}
_MANY = 4  # roundings of one value at one line make it an accumulator
_BEYOND_TF32 = (1 << 13) - 1  # the bits of a float32 that TF32 lacks
_FIRST_WITH_TF32 = 80


class Rounding:
    """Sets `roundings` on handles: how often each line has rounded that value to 16 bits."""

    def __init__(self, target: TargetSpec, notes: Notes) -> None:
        self._notes = notes
        self._has_tf32 = target["backend"] == "cuda" and int(target["arch"]) >= _FIRST_WITH_TF32
        self._added_to: dict[int, set[int]] = {}  # the addresses of atomic sums, by line

    def on_operation(self, operation: Operation) -> None:
        if operation.name not in _CARRIES:
            return
        if operation.name == "dot" and self._has_tf32:
            self._look_for_tf32(operation)
        sources = operation.operands[2:] if operation.name == "dot" else operation.operands  # only its accumulator
        roundings: dict[int, int] = {}
        for source in sources:
            for line, count in getattr(source, "roundings", {}).items():
                roundings[line] = max(count, roundings.get(line, 0))
        if operation.name in _ROUNDS and (narrow := _narrow_type(operation.result)):
            line = self._notes.line()
            roundings[line] = roundings.get(line, 0) + _roundings_in(operation)
            if roundings[line] >= _MANY:
                self._notes.add({"kind": "narrow sum", "line": line, "name": narrow})
        if roundings:
            operation.result.roundings = roundings

    def on_atomic_sum(self, access: Access, tensor: str | None) -> None:
        """Note a sum of floats once some address gets a second term."""
        line = self._notes.line()
        if self._notes.has("float atomics", line, tensor):
            return
        addresses = access.active(access.pointers.data).tolist()
        seen = self._added_to.setdefault(line, set())
        count_if_all_are_new = len(seen) + len(addresses)
        seen.update(addresses)
        if len(seen) < count_if_all_are_new:
            self._notes.add({"kind": "float atomics", "line": line, "tensor": tensor})
            if narrow := _narrow_type(access.values):
                self._notes.add({"kind": "narrow sum", "line": line, "name": narrow})

    def _look_for_tf32(self, dot: Operation) -> None:
        left, right, _, precision, *_ = dot.arguments
        if left.data.dtype != np.float32 or not str(precision).upper().endswith("TF32"):
            return
        line = self._notes.line()
        if self._notes.has("tf32", line):
            return
        exact = left.data @ right.data
        error = np.linalg.norm(_as_tf32(left.data) @ _as_tf32(right.data) - exact) / np.linalg.norm(exact)
        if 0 < error < np.inf:
            self._notes.add({"kind": "tf32", "line": line, "error": float(error)})


def _narrow_type(handle: Any) -> str | None:
    return None if handle.data.itemsize != 2 or floats_of(handle) is None else _NARROW[handle.dtype.scalar.name]


def _roundings_in(operation: Operation) -> int:
    """Return how often an operation rounds each result, at the least."""
    if operation.name == "dot":
        return _MANY  # it is asked to add up in 16 bits
    if operation.name == "sum":
        axis, values = operation.arguments
        terms: int = values.data.size if axis is None else values.data.shape[axis]
        return terms.bit_length() - 1
    return 1


def _as_tf32(values: Any) -> Any:
    return (np.array(values).view(np.int32) & ~_BEYOND_TF32).view(np.float32)
