"""Changes of type that the front end is sure to refuse, and that are therefore not worth a probe."""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Iterator

from triton_repro.lang.python.flow import reads
from triton_repro.lang.python.syntax import called_name, language_function, operands
from triton_repro.reducer.python.types import Tensor, Type
from triton_repro.reducer.python.values import Value, Values

_NEED_THE_RANK = ("dot", "dot_scaled", "gather")
_NEED_AN_AXIS = ("sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "reduce", "associative_scan", "sort")
_KEEP_THE_SHAPE = ("load", "to", "cast")

Shape = tuple[int, ...]


def is_refused(values: Values, value: Value, new: Type | None) -> bool:
    """Say whether the front end would refuse the kernel if `value` had the type `new`."""
    old = value.type
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
        return False
    if old != new and _meets_another_definition(value):
        return True
    if _mixes_factors(values, value, new):
        return True
    return any(_needs_its_shape(values, each, shape) for each, shape in _reshaped_with(values, value, new.shape))


def takes_an_axis(call: ast.AST) -> bool:
    return language_function(call) in _NEED_AN_AXIS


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


def is_receiver(value: Value) -> bool:
    """Say whether `value` is the `x` of `x.to(...)` or `x[None]`, which a plain number cannot be."""
    parent = value.parent
    if isinstance(parent, ast.Call) and isinstance(parent.func, ast.Attribute):
        return parent.func.value is value.node
    return isinstance(parent, ast.Subscript)


def _needs_its_shape(values: Values, value: Value, shape: Shape) -> bool:
    """Say whether the reader of `value` cannot take it with this other shape."""
    if value.parent not in values.kernel.types or not isinstance(value.type, Tensor):
        return False  # the front end did not get past that reader
    reader = called_name(value.parent)
    if reader == "dot" and 1 in shape[-2:]:
        return True
    if len(shape) >= len(value.type.shape):
        return False
    if not shape:
        needs_a_layout = bool(value.type.layout) and is_receiver(value) and reader != "to"
        return reader in _NEED_THE_RANK or takes_an_axis(value.parent) or needs_a_layout
    return reader in _NEED_THE_RANK or reader == "broadcast_to"


def _reshaped_with(values: Values, start: Value, shape: Shape) -> Iterator[tuple[Value, Shape]]:
    """Yield `start` with its new shape, and then the values whose shapes would follow, with theirs."""
    pending = collections.deque([(start, shape)])
    seen = {start}
    while pending:
        value, shape = pending.popleft()
        if not isinstance(value.type, Tensor) or value.type.shape == shape:
            continue
        yield value, shape
        for node, its_shape in _taking_shape_from(values, value, shape):
            if (found := values.by_node.get(node)) and found not in seen:
                seen.add(found)
                pending.append((found, its_shape))


def _taking_shape_from(values: Values, value: Value, shape: Shape) -> list[tuple[ast.AST, Shape]]:
    """Return the readers of the variable that `value` sets, or else its parent if that broadcasts its operands."""
    parent = value.parent
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Name):
        name = parent.targets[0].id
        readers = (statement for statement in value.flow.scope if parent in value.flow.definitions(statement, name))
        return [(node, shape) for reader in readers for node in reads(reader) if node.id == name]
    if isinstance(parent, ast.BinOp | ast.Compare) or called_name(parent) in _KEEP_THE_SHAPE:
        others = (values.kernel.types.get(node) for node in operands(parent) if node is not value.node)
        return [(parent, _broadcast([shape, *(kind.shape for kind in others if isinstance(kind, Tensor))]))]
    return []


def _broadcast(shapes: list[Shape]) -> Shape:
    last_first = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reversed([max(sizes) for sizes in last_first]))
