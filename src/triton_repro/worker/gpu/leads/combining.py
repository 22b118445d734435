"""Tests the combining function of a scan or a reduction on its real inputs.

The interpreter combines from left to right. A GPU groups the elements as it likes, and a reduction also reorders
them. Only whole results are compared, since a tie between two padded lanes, say, may never reach one.
Floats are widened first, so that rounding makes no difference.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import triton.language as tl

from .events import floats_of

if TYPE_CHECKING:
    from ...protocol.gpu import LeadKind
    from ..interpreter import Condition, Interpreter

Parts = list[Any]  # an array for each input; their last axis is the one to combine
Combine = Callable[[Parts, Parts], Parts]

_LONG_GROUP = 8  # elements that are combined from left to right, where a tree takes 2
_TOLERANCES = {"float64": 1e-4, "float32": 1e-3}  # an epsilon or a cast in the function must not count
_NARROW_TOLERANCE = 2**-4  # if the function itself rounds to 16 bits
_PADDING = 1e20  # a value this large stands for infinity
_ONE_BY_ONE = 256  # elements that are tried, if the function takes only scalars


class _Branches(BaseException):
    """The function has an `if`. It is no Exception, so that the interpreter does not wrap it."""


class _CannotTell(Exception):
    """The function packs values into bits, so rounding cannot be told from a real difference."""


def broken_rule(
    interpreter: Interpreter, function: Any, inputs: list[Any], axis: int | None, *, is_scan: bool
) -> LeadKind | None:
    """Return the rule that `function` breaks on these tensors, if it can be shown to break one."""
    for float_type in _TOLERANCES:  # a few functions take no float64
        with contextlib.suppress(Exception):
            trial = _Trial(interpreter, function, inputs, float_type)
            rule = trial.broken_rule(axis, is_scan=is_scan)
            return None if interpreter.rough else rule
    return None


class _Trial:
    def __init__(self, interpreter: Interpreter, function: Any, inputs: list[Any], float_type: str) -> None:
        self._interpreter = interpreter
        self._function = function
        self._tolerance = _TOLERANCES[float_type]
        self._types = [getattr(tl, float_type) if each.dtype.is_floating() else each.dtype for each in inputs]
        self._parts = [
            floats_of(each.handle).astype(float_type) if each.dtype.is_floating() else each.handle.data
            for each in inputs
        ]

    def broken_rule(self, axis: int | None, *, is_scan: bool) -> LeadKind | None:
        rows = [_as_rows(each, axis) for each in self._parts]
        with self._watching_the_function():
            try:
                return self._compare(rows, self._all_at_once, is_scan=is_scan)
            except _Branches:
                first_rows = [each[: max(1, _ONE_BY_ONE // each.shape[1])] for each in rows]
                return self._compare(first_rows, self._one_by_one, is_scan=is_scan)

    def _compare(self, rows: Parts, combine: Combine, *, is_scan: bool) -> LeadKind | None:
        compute = _scanned if is_scan else _reduced
        as_a_tree = compute(rows, combine, 2)
        if self._differ(compute(rows, combine, _LONG_GROUP), as_a_tree):
            return "not associative"
        if not is_scan and self._differ(_reduced([each[:, ::-1] for each in rows], combine, 2), as_a_tree):
            return "not commutative"
        return None

    def _differ(self, results: Parts, others: Parts) -> bool:
        noise = 1e-20 + 1e-2 * self._tolerance * max(map(_typical_size, self._parts))  # of terms that cancel
        for result, other in zip(results, others):
            if result.dtype.kind == "f":
                allowed = noise + self._tolerance * _typical_size(other)
                agree = np.isclose(result, other, rtol=self._tolerance, atol=allowed, equal_nan=True)
            else:
                agree = result == other
            if not agree.all():
                return True
        return False

    def _all_at_once(self, left: Parts, right: Parts) -> Parts:
        shape = right[0].shape
        count = right[0].size
        padded = 1 << (count - 1).bit_length()  # as a block must be
        flat = [np.resize(np.broadcast_to(each, shape), padded) for each in (*left, *right)]
        results = self._call(flat, lambda kind: tl.block_type(kind, [padded]))
        return [np.broadcast_to(each, padded)[:count].reshape(shape) for each in results]

    def _one_by_one(self, left: Parts, right: Parts) -> Parts:
        shape = right[0].shape
        lanes = zip(*(np.broadcast_to(each, shape).reshape(-1, 1) for each in (*left, *right)))
        results = [self._call(list(lane), lambda kind: kind) for lane in lanes]
        return [np.array(each).reshape(shape) for each in zip(*results)]

    def _call(self, arrays: Parts, type_of: Callable[[Any], Any]) -> Parts:
        handle = self._interpreter.module.TensorHandle
        tensors = [tl.tensor(handle(data, kind), type_of(kind)) for data, kind in zip(arrays, self._types * 2)]
        returned = self._function(*tensors)
        results = [returned] if len(self._parts) == 1 and not isinstance(returned, tuple) else returned
        return [_as_array(result, like.dtype) for result, like in zip(results, self._parts)]

    @contextlib.contextmanager
    def _watching_the_function(self) -> Iterator[None]:
        interpreter = self._interpreter
        builder = interpreter.builder
        before = (builder.cast_impl, builder.create_bitcast, interpreter.on_condition, interpreter.misled)

        def cast(value: Any, kind: Any) -> Any:
            if kind.scalar.is_floating() and kind.scalar.primitive_bitwidth < 32:
                self._tolerance = _NARROW_TOLERANCE
            return before[0](value, kind)

        def bitcast(*_: Any) -> None:
            raise _CannotTell

        def on_condition(condition: Condition) -> None:
            if condition.lanes > 1:
                raise _Branches

        builder.cast_impl = cast
        builder.create_bitcast = bitcast
        interpreter.on_condition = on_condition
        try:
            yield
        finally:
            builder.cast_impl, builder.create_bitcast, interpreter.on_condition, interpreter.misled = before


def _reduced(parts: Parts, combine: Combine, group: int) -> Parts:
    """Combine each `group` neighbours from left to right, and then their results in the same way."""
    while parts[0].shape[1] > 1:
        parts = [each[..., -1] for each in _within_groups(parts, combine, group)]
    return parts


def _scanned(parts: Parts, combine: Combine, group: int) -> Parts:
    """Scan each `group` neighbours from left to right, and put the result of all earlier groups in front."""
    groups = _within_groups(parts, combine, group)
    if groups[0].shape[1] > 1:
        totals = _scanned([each[..., -1] for each in groups], combine, group)
        later = combine([each[:, :-1, None] for each in totals], [each[:, 1:] for each in groups])
        groups = [np.concatenate([each[:, :1], rest], axis=1) for each, rest in zip(groups, later)]
    return [each.reshape(parts[0].shape) for each in groups]


def _within_groups(parts: Parts, combine: Combine, group: int) -> Parts:
    """Return the running results within each group, with the axes row, group and element."""
    rows, length = parts[0].shape
    groups = [each.reshape(rows, -1, min(group, length)) for each in parts]
    running = [[each[..., 0] for each in groups]]
    for position in range(1, min(group, length)):
        running.append(combine(running[-1], [each[..., position] for each in groups]))
    return [np.stack(each, axis=-1) for each in zip(*running)]


def _as_rows(values: Any, axis: int | None) -> Any:
    if axis is None:
        return values.reshape(1, -1)
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def _as_array(result: Any, dtype: Any) -> Any:
    if not isinstance(result, tl.tensor):
        return np.array([getattr(result, "value", result)], dtype)
    floats = floats_of(result.handle)
    return (result.handle.data if floats is None else floats).astype(dtype)


def _typical_size(values: Any) -> float:
    if values.dtype.kind != "f":
        return 0.0
    sizes = np.abs(values[np.abs(values) < _PADDING])
    return float(np.median(sizes)) if sizes.size else 0.0
