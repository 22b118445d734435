"""Follows what a 32-bit integer that wraps would be in 64 bits, as far as the pointers that it goes into.

Hashes and random numbers wrap on purpose. Their exact values point at no tensor, so they give no lead.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import triton.language as tl

from .events import MOVES, Notes, Operation

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_MAY_WRAP = frozenset({"add", "sub", "mul", "shl", "int_cast"})
_FOLLOWED = _MAY_WRAP | MOVES | {"addptr", "sdiv", "select", "minsi", "maxsi"}


class Offsets:
    """Sets `exact` on each handle whose data differs from it, and `wrapped_at` to the line where that began."""

    def __init__(self, interpreter: Interpreter, notes: Notes) -> None:
        self._handle = interpreter.module.TensorHandle
        self._notes = notes

    def on_operation(self, operation: Operation) -> None:
        result = operation.result
        if operation.name not in _FOLLOWED or result.data.dtype not in (np.int32, np.int64, np.uint64):
            return
        lines = [each.wrapped_at for each in operation.operands if hasattr(each, "exact")]
        if not lines and not (operation.name in _MAY_WRAP and result.data.dtype == np.int32):
            return
        if operation.name == "int_cast":
            exact = self._in_64_bits(operation.operands[0]).data
        else:
            exact = operation.replayed(self._in_64_bits)
        if (exact != result.data).any():
            result.exact = exact
            result.wrapped_at = lines[0] if lines else self._notes.line()

    def _in_64_bits(self, handle: Any) -> Any:
        data = getattr(handle, "exact", handle.data)
        if handle.dtype.scalar.is_ptr():
            return self._handle(data, handle.dtype)
        return self._handle(data.astype(np.int64), tl.int64)
