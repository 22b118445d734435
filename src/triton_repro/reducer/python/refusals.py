"""Changes of type that the front end is sure to refuse, and that are therefore not worth a probe."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from triton_repro.lang.python.flow import reads
from triton_repro.lang.python.syntax import called_name, operands, text
from triton_repro.reducer.python.types import Tensor, Type
from triton_repro.reducer.python.values import Value, Values

_NEED_THE_RANK = ("dot", "dot_scaled", "gather")
_NEED_AN_AXIS = ("sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "reduce", "associative_scan", "sort")
_KEEP_THE_SHAPE = ("load", "to", "cast")


def is_refused(values: Values, value: Value, new: Type | None) -> bool:
    """Whether `value` would lose a dimension that something needs, or give a dot or a variable two types."""
    old, types = value.type, values.kernel.types
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
        return False
    if old != new and _meets_another_definition(value):
        return True
    if called_name(value.parent) == "dot" and value.parent in types and value.node in (pair := _factors(value.parent)):
        dtypes = {new.dtype, *(getattr(types.get(node), "dtype", new.dtype) for node in pair if node is not value.node)}
        if len(dtypes) > 1 and not any("8" in dtype for dtype in dtypes):  # kinds of 8 bits may mix
            return True
    return len(new.shape) < len(old.shape) and any(
        _needs_its_rank(values, each, new) for each in _as_narrow(values, value)
    )


def _meets_another_definition(value: Value) -> bool:
    """After a branch, or round a loop."""
    if not isinstance(value.parent, ast.Assign):
        return False
    seen = (value.flow.definitions(user, name.id) for user in value.flow.scope for name in reads(user))
    return any(value.parent in definitions and len(definitions) > 1 for definitions in seen)


def _factors(dot: ast.AST) -> list[ast.expr]:
    return dot.args[:2] if isinstance(dot, ast.Call) else []


def _needs_its_rank(values: Values, value: Value, new: Tensor) -> bool:
    """A call without a type is one that the front end did not get past."""
    needs_it = called_name(value.parent) in _NEED_THE_RANK or (not new.shape and takes_an_axis(value.parent))
    return needs_it and value.parent in values.kernel.types


def takes_an_axis(call: ast.AST) -> bool:
    return called_name(call) in _NEED_AN_AXIS and isinstance(call, ast.Call) and text(call.func).startswith("tl.")


def _as_narrow(values: Values, start: Value) -> Iterator[Value]:
    """`start`, and the values that have their rank from it alone."""
    pending = [start]
    for value in pending:
        yield value
        found: list[ast.AST] = []
        if isinstance(parent := value.parent, ast.Assign) and isinstance(parent.targets[0], ast.Name):
            flow, name = value.flow, parent.targets[0].id
            users = (each for each in flow.scope if parent in flow.definitions(each, name))
            found = [node for user in users for node in reads(user) if node.id == name]
        elif isinstance(parent, ast.BinOp) or called_name(parent) in _KEEP_THE_SHAPE:
            others = (values.kernel.types.get(node) for node in operands(parent) if node is not value.node)
            found = [] if any(isinstance(kind, Tensor) and kind.shape for kind in others) else [parent]
        pending += [source for node in found if (source := values.by_node.get(node)) and source not in pending]
