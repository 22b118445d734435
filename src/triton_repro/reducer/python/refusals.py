"""Changes of type that the front end is sure to refuse, and that are therefore not worth a probe."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator

from triton_repro.lang.python.flow import reads
from triton_repro.lang.python.syntax import called_name, operands, text
from triton_repro.reducer.python.types import Tensor, Type, has_dimensions
from triton_repro.reducer.python.values import Value, Values

_NEED_THE_RANK = ("dot", "dot_scaled", "gather")
_NEED_AN_AXIS = ("sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "reduce", "associative_scan", "sort")
_KEEP_THE_SHAPE = ("load", "to", "cast")


def is_refused(values: Values, value: Value, new: Type | None) -> bool:
    """Say whether the front end would refuse the kernel if `value` had the type `new`."""
    old = value.type
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
        return False
    if old != new and _meets_another_definition(value):
        return True
    if _mixes_factors(values, value, new):
        return True
    if len(new.shape) >= len(old.shape):
        return False
    return any(_needs_its_rank(values, each, new) for each in _losing_rank_with(values, value))


def takes_an_axis(call: ast.AST) -> bool:
    return called_name(call) in _NEED_AN_AXIS and isinstance(call, ast.Call) and text(call.func).startswith("tl.")


def _meets_another_definition(value: Value) -> bool:
    """Say whether `value` sets a variable that, after a branch or round a loop, may also come from elsewhere."""
    if not isinstance(value.parent, ast.Assign):
        return False
    seen = (value.flow.definitions(reader, name.id) for reader in value.flow.scope for name in reads(reader))
    return any(value.parent in definitions and len(definitions) > 1 for definitions in seen)


def _mixes_factors(values: Values, value: Value, new: Tensor) -> bool:
    """Say whether `value` is a factor of a dot whose other factor would have another dtype."""
    dot = value.parent
    types = values.kernel.types
    if not (isinstance(dot, ast.Call) and called_name(dot) == "dot" and dot in types and value.node in dot.args[:2]):
        return False
    other = next((types.get(node) for node in dot.args[:2] if node is not value.node), None)
    if not isinstance(other, Tensor) or other.has_8_bits or new.has_8_bits:  # kinds of 8 bits may mix
        return False
    return other.dtype != new.dtype


def _needs_its_rank(values: Values, value: Value, new: Tensor) -> bool:
    if value.parent not in values.kernel.types:  # the front end did not get past that call
        return False
    return called_name(value.parent) in _NEED_THE_RANK or (not new.shape and takes_an_axis(value.parent))


def _losing_rank_with(values: Values, start: Value) -> Iterator[Value]:
    """Yield `start`, and the values that have their rank from it alone."""
    pending = collections.deque([start])
    seen = {start}
    while pending:
        value = pending.popleft()
        yield value
        for node in _taking_rank_from(values, value):
            if (found := values.by_node.get(node)) and found not in seen:
                seen.add(found)
                pending.append(found)


def _taking_rank_from(values: Values, value: Value) -> list[ast.AST]:
    """Return the readers of the variable that `value` sets, or else its parent if nothing else gives that a shape."""
    parent = value.parent
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Name):
        name = parent.targets[0].id
        readers = (statement for statement in value.flow.scope if parent in value.flow.definitions(statement, name))
        return [node for reader in readers for node in reads(reader) if node.id == name]
    if isinstance(parent, ast.BinOp) or called_name(parent) in _KEEP_THE_SHAPE:
        others = (values.kernel.types.get(node) for node in operands(parent) if node is not value.node)
        if not any(map(has_dimensions, others)):
            return [parent]
    return []
