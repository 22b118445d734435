"""Passes that put a cheaper value in the place of another.

In tensor code each line feeds the next, so a value can seldom just be deleted.
"""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from triton_repro.lang.python.syntax import called_name, descendants, expression, operands, place, text
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.refusals import is_refused
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Tensor, Type, is_pointer, is_scalar
from triton_repro.reducer.python.values import Value, Values, values_of


def _written_as(value: Value, code: Code, label: Hashable = None) -> Edit:
    return swap(value.node, expression(code.text, value.node), code.arguments, label)


def _is_variable(value: Value) -> bool:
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
            yield _written_as(value, code)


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
            for node in _nearest_operands(kernel, value.node, value.type):
                yield swap(value.node, node, label=place(node))
    for _, statement in kernel.statements():
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            plain = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
            yield swap(statement, plain)


def _nearest_operands(kernel: Kernel, root: ast.expr, wanted: Type) -> Iterator[ast.expr]:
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

    tl.exp(x) → tl.full([16], 1, tl.float32)
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if not _is_variable(value) and (code := Synthesis(values, value).constant(kind)):
            yield _written_as(value, code)


def use_a_load(kernel: Kernel) -> Iterator[Edit]:
    """Replace a tensor by a load, for where a constant would fold away.

    tl.store(pointers, tl.exp(x)) → tl.store(pointers, tl.load(pointers))
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if _is_variable(value) or _is_plain_load(kernel, value.node):
            continue
        if code := Synthesis(values, value).loaded(kind):
            yield _written_as(value, code)


def _is_plain_load(kernel: Kernel, node: ast.expr) -> bool:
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
        for name in _first_and_last(alike):
            yield _written_as(value, Code(name), label=name)


def derive_from_variables(kernel: Kernel) -> Iterator[Edit]:
    """Compute a tensor in a short way, from variables of other types.

    p + offsets * n → p + offsets
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if not _is_variable(value):
            for code in Synthesis(values, value).derived(kind):
                yield _written_as(value, code, label=code.text)


def use_any_operand(kernel: Kernel) -> Iterator[Edit]:
    """Replace an operation by an operand of another type, which its reader may not mind.

    x[None, :] → x
    x.to(tl.float16) → x
    p + offsets → p
    """
    values = values_of(kernel)
    for value in values.costliest_first:
        if _is_condition(value) and not isinstance(value.parent, ast.If):
            continue  # only `if` takes any number for a condition in every release
        for node in operands(value.node):
            new = kernel.types.get(node)
            if node in values.by_node and _is_another_type(value.type, new) and not is_refused(values, value, new):
                yield swap(value.node, node, label=place(node))


def _is_another_type(old: Type | None, new: Type | None) -> bool:
    """Say whether `new` is a known type that differs from `old`, but not in being a pointer."""
    return new is not None and new != old and is_pointer(old) == is_pointer(new)


def use_a_scalar(kernel: Kernel) -> Iterator[Edit]:
    """Replace a value by a number or a scalar parameter, where that broadcasts.

    tl.store(pointers, tl.exp(x)) → tl.store(pointers, 1), or tl.store(pointers, scale)
    """
    values = values_of(kernel)
    for value in values.costliest_first:
        if not _may_be_a_scalar(values, value):
            continue
        yield _written_as(value, Code("True" if _is_condition(value) else "1"), label=1)
        is_compound = len(descendants(value.node)) > 1
        if is_compound and isinstance(value.type, Tensor):
            code = Synthesis(values, value).parameter(Tensor(value.type.dtype))
            if code:
                yield _written_as(value, code)


def _may_be_a_scalar(values: Values, value: Value) -> bool:
    kind = value.type
    if kind is None:  # the front end never got there, so no probe would tell us that a number is wrong
        return isinstance(value.node, ast.Name | ast.Call | ast.BinOp) and _broadcasts(value)
    if not isinstance(kind, Tensor):
        return True
    if kind.pointer or (kind.shape and not _broadcasts(value)):
        return False
    return not is_refused(values, value, Tensor(kind.dtype))


def use_one_element(kernel: Kernel) -> Iterator[Edit]:
    """Replace a vector by one of a single element, for where a scalar will not do.

    p + tl.arange(0, 16) → p[None]
    """
    for value, kind in values_of(kernel).tensors():
        if isinstance(value.node, ast.BinOp) and len(kind.shape) == 1:
            for node in operands(value.node):
                if kernel.types.get(node) == replace(kind, shape=()):
                    yield swap(value.node, expression("X[None]", value.node, X=node))


def branch_on_a_number(kernel: Kernel) -> Iterator[Edit]:
    """Test a number that is at hand, so that the condition can go.

    if flag: print('', n) → if n: print('', n)
    """
    values = values_of(kernel)
    for value, _ in values.tensors():
        if isinstance(value.parent, ast.If) and _is_condition(value):
            numbers = Synthesis(values, value).variables(Tensor("int32"))
            for name in _first_and_last(numbers):
                yield _written_as(value, Code(name), label=name)


def _first_and_last(names: list[str]) -> list[str]:
    return [names[0], names[-1]] if len(names) > 1 else names


def _broadcasts(value: Value) -> bool:
    """Say whether the parent of `value` would stretch a scalar to the shape that it needs."""
    if isinstance(value.parent, ast.Call):
        return bool(re.fullmatch(r"[tg]l\.(load|store|where|maximum|minimum|atomic_\w+)", text(value.parent.func)))
    return isinstance(value.parent, ast.stmt | ast.Compare | ast.BinOp)


def _is_condition(value: Value) -> bool:
    return isinstance(value.type, Tensor) and value.type.dtype == "int1" and not value.type.pointer
