"""Passes that put a cheaper value of the same type in the place of another.

In tensor code each line feeds the next, so a value can seldom just be deleted.
"""

from __future__ import annotations

import ast
import collections
from collections.abc import Hashable, Iterator

from triton_repro.lang.python.syntax import (
    called_name,
    expression,
    operands,
    place,
    text,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Type, is_pointer, is_scalar
from triton_repro.reducer.python.values import Value, Values, values_of

_LOADING = ("load", "make_block_ptr", "advance", "make_tensor_descriptor")


def written_as(value: Value, code: Code, label: Hashable = None) -> Edit:
    return swap(value.node, expression(code.text, value.node), code.arguments, label)


def is_variable(value: Value) -> bool:
    """Say whether `value` only reads a variable. That is replaced where it is set, and not at each reader."""
    return isinstance(value.node, ast.Name)


def scalars_to_parameters(kernel: Kernel) -> Iterator[Edit]:
    """Replace a scalar by a parameter of the kernel, which may be a new one.

    tl.program_id(0) // 8 → n
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if kind.shape or _is_inside_plain_scalar(values, value):
            continue
        if not all(called_name(call) == "load" and is_scalar(kernel.types.get(call)) for call in value.key_calls):
            continue
        if (code := Synthesis(values, value).parameter(kind)) and code.text != text(value.node):
            yield written_as(value, code)


def _is_inside_plain_scalar(values: Values, value: Value) -> bool:
    """Say whether the parent is a scalar with no key call, which is then replaced as a whole."""
    parent = values.by_node.get(value.parent)
    return parent is not None and is_scalar(parent.type) and not parent.key_calls


def skip_plain_operations(kernel: Kernel) -> Iterator[Edit]:
    """Replace a value by its cheapest source of the same type that keeps every key call.

    tl.sum(x * 2 + 1) → tl.sum(x), or tl.sum(x + 1)
    """
    values = values_of(kernel)
    for value in values.costliest_first:
        if value.type is None:
            continue
        alike = (source for source in values.sources(value) if source.type == value.type)
        usable = [source for source in alike if _keeps_key_calls(source, value)]
        if usable:
            cheapest = min(usable, key=lambda source: source.cost)
            yield swap(value.node, cheapest.node)


def _keeps_key_calls(source: Value, value: Value) -> bool:
    """Say whether `source` has the key calls of `value`. Loads may be lost, as long as some key call is left."""
    lost = value.key_calls - source.key_calls
    return not lost or (bool(source.key_calls) and all(called_name(call) == "load" for call in lost))


def use_an_operand(kernel: Kernel) -> Iterator[Edit]:
    """Replace an operation by an operand of the same type.

    x + y → x, or y
    x += y → x = y
    """
    for value in values_of(kernel).costliest_first:
        if value.type is not None:
            for node in nearest_operands(kernel, value.node, value.type):
                yield swap(value.node, node, label=place(node))
    for _, statement in kernel.statements():
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            plain = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
            yield swap(statement, plain)


def nearest_operands(kernel: Kernel, root: ast.expr, wanted: Type) -> Iterator[ast.expr]:
    """Yield the operands that have a type, and look inside those that do not."""
    pending = collections.deque(operands(root))
    while pending:
        node = pending.popleft()
        if kernel.types.get(node) == wanted:
            yield node
        else:
            pending += operands(node)


def use_a_constant(kernel: Kernel) -> Iterator[Edit]:
    """Replace a tensor by one that depends on nothing.

    tl.exp(x) → scale.broadcast_to(16)
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if not is_variable(value) and (code := Synthesis(values, value).constant(kind)):
            yield written_as(value, code)


def use_a_splat(kernel: Kernel) -> Iterator[Edit]:
    """Stretch a parameter to the shape of a vector, for where its elements need not differ.

    p + offsets → p.broadcast_to(16)
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        synthesis = Synthesis(values, value)
        if not is_variable(value) and (code := synthesis.splat(kind)) and code != synthesis.constant(kind):
            yield written_as(value, code)


def use_a_load(kernel: Kernel) -> Iterator[Edit]:
    """Replace a tensor by a load, for where a constant would fold away.

    tl.store(pointers, tl.exp(x)) → tl.store(pointers, tl.load(pointers))
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if is_variable(value) or is_plain_load(kernel, value.node):
            continue
        loads = Synthesis(values, value).loaded(kind)
        for index, code in enumerate(loads if only_loads(value) else loads[:1]):
            yield written_as(value, code, label=index)


def only_loads(value: Value) -> bool:
    """Say whether `value` depends on no key call but loads, and those that make their addresses."""
    return all(called_name(call) in _LOADING for call in value.key_calls)


def is_plain_load(kernel: Kernel, node: ast.expr) -> bool:
    """Say whether `node` loads through pointers, and not through a block pointer or a descriptor."""
    return called_name(node) == "load" and any(is_pointer(kernel.types.get(operand)) for operand in operands(node))


def use_a_variable(kernel: Kernel) -> Iterator[Edit]:
    """Replace a value by a variable of its type.

    x + tl.load(pointers) → x, or x + x
    """
    values = values_of(kernel)
    for value in values.costliest_first:
        alike = [name for name, kind in values.variables(value) if kind == value.type]
        if text(value.node) in alike:  # only a cheaper variable may replace a variable
            alike = alike[: alike.index(text(value.node))]
        for name in first_and_last(alike):
            yield written_as(value, Code(name), label=name)


def derive_from_variables(kernel: Kernel) -> Iterator[Edit]:
    """Compute a tensor in a short way, from variables of other types.

    p + offsets * n → p + offsets
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if not is_variable(value):
            for code in Synthesis(values, value).derived(kind):
                yield written_as(value, code, label=code.text)


def first_and_last(names: list[str]) -> list[str]:
    return [names[0], names[-1]] if len(names) > 1 else names
