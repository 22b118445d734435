"""Follows each NaN, infinity and cast out of range from the line that makes it, lane by lane, to a store.

One that is masked off or replaced on its way is harmless. So is an infinity that was loaded or is spelled out.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import triton.language as tl

from .events import MOVES, Access, Notes, Operation, floats_of

if TYPE_CHECKING:
    from ...protocol.gpu import FoundLead
    from ..interpreter import Interpreter

_CLEAN = np.int32(np.iinfo(np.int32).max)  # any other mark is the number of a lead, so the least is the earliest
_MIXES_LANES = frozenset({"dot", "gather", "sum", "reduce", "scan"})
_MAKES_NO_VALUE = MOVES | {"bitcast", "select", "masked_load", "atomic_rmw", "atomic_cas", "cat", "join", "split"}


class Values:
    def __init__(self, interpreter: Interpreter, notes: Notes) -> None:
        self._interpreter = interpreter
        self._notes = notes
        self._marked: list[FoundLead] = []  # each becomes a lead once it is stored

    def on_operation(self, operation: Operation) -> None:
        self._follow_casts(operation)
        values = floats_of(operation.result)
        if values is not None and not np.isfinite(values).all():
            self._follow_not_finite(operation, values)

    def on_write(self, access: Access, tensor: str | None) -> None:
        if self._interpreter.rough:  # the value may come from a stand-in of ours
            return
        for attribute in ("not_finite", "bad_cast"):
            marks = getattr(access.values, attribute, getattr(access.pointers, attribute, None))
            if marks is not None and (first := access.active(marks).min(initial=_CLEAN)) != _CLEAN:
                lead = self._marked[first]
                if not self._notes.has(lead["kind"], lead["line"], lead.get("tensor")):
                    lead["tensor"] = tensor
                    self._notes.add(lead)

    def _follow_casts(self, operation: Operation) -> None:
        marks = self._inherited(operation, "bad_cast")
        if operation.name in ("fp_to_si", "fp_to_ui"):
            value, kind = operation.arguments
            if (is_bad := out_of_range(value, kind)).any():
                mark = self._mark({"kind": "cast", "name": str(kind.scalar)})
                marks = np.minimum(marks, np.where(is_bad, mark, _CLEAN))
        if marks is not _CLEAN:
            operation.result.bad_cast = marks

    def _follow_not_finite(self, operation: Operation, values: Any) -> None:
        marks = self._inherited(operation, "not_finite")
        if operation.name not in _MAKES_NO_VALUE and not any(map(_is_8_bit_float, operation.operands)):
            new_nan = np.isnan(values) & ~_in_an_operand(operation, np.isnan)
            new_infinity = np.isinf(values) & ~_in_an_operand(operation, lambda each: ~np.isfinite(each))
            for name, is_new in (("infinity", new_infinity), ("NaN", new_nan)):
                if is_new.any():
                    mark = self._mark({"kind": "not finite", "name": name})
                    marks = np.where(is_new & (marks == _CLEAN), mark, marks)
        if marks is not _CLEAN:
            operation.result.not_finite = np.where(np.isfinite(values), _CLEAN, marks)

    def _mark(self, lead: FoundLead) -> Any:
        """Return the number that stands for a lead at the current line."""
        lead["line"] = self._notes.line()
        for number, known in enumerate(self._marked):
            if lead.items() <= known.items():
                return np.int32(number)
        self._marked.append(lead)
        return np.int32(len(self._marked) - 1)

    def _inherited(self, operation: Operation, attribute: str) -> Any:
        """Return the mark that each lane of the result gets from the operands, or _CLEAN itself if they have none."""
        if not any(hasattr(each, attribute) for each in operation.operands):
            return _CLEAN

        def marks_of(handle: Any) -> Any:
            return np.broadcast_to(getattr(handle, attribute, _CLEAN), handle.data.shape)

        if operation.name in MOVES:
            return operation.replayed(lambda each: self._interpreter.module.TensorHandle(marks_of(each), tl.int32))
        marks = [marks_of(each) for each in operation.operands]
        if operation.name == "select":
            return np.minimum(marks[0], np.where(operation.operands[0].data, marks[1], marks[2]))
        if _is_lane_by_lane(operation):
            return functools.reduce(np.minimum, marks)
        return np.full(operation.result.data.shape, min(each.min() for each in marks))


def out_of_range(value: Any, kind: Any) -> Any:
    """Return which lanes of a float handle the integer type `kind` cannot hold."""
    floats = floats_of(value)
    whole = np.trunc((value.data if floats is None else floats).astype(np.float64))
    return ~((whole >= kind.scalar.get_int_min_value()) & (whole <= kind.scalar.get_int_max_value()))


def _in_an_operand(operation: Operation, test: Any) -> Any:
    """Return which lanes of the result come from a float that passes `test`."""
    found = [test(values) for values in map(floats_of, operation.operands) if values is not None]
    if not _is_lane_by_lane(operation):
        found = [each.any() for each in found]
    return functools.reduce(np.logical_or, found, np.False_)


def _is_lane_by_lane(operation: Operation) -> bool:
    shape = operation.result.data.shape
    return operation.name not in _MIXES_LANES and all(each.data.shape == shape for each in operation.operands)


def _is_8_bit_float(handle: Any) -> bool:
    return bool(handle.data.itemsize == 1 and handle.dtype.scalar.is_floating())
