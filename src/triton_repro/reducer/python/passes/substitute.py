"""In tensor code each line feeds the next, so a value can seldom be deleted: it has to be replaced."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from triton_repro.lang.python.syntax import called_name, descendants, expression, operands, place, text
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.refusals import is_refused
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Tensor
from triton_repro.reducer.python.values import Value, values_of


def _written_as(value: Value, code: Code, label: Hashable = None) -> Edit:
    return swap(value.node, expression(code.text, value.node), code.arguments, label)


def _is_alias(value: Value) -> bool:
    """A variable is replaced where it is assigned, not at each place that reads it."""
    return isinstance(value.node, ast.Name)


def scalars_to_parameters(kernel: Kernel) -> Iterator[Edit]:
    """tl.program_id(0) // groups → n"""
    values = values_of(kernel)
    for value, kind in values.tensors():
        parent = values.by_node.get(value.parent)
        inside_scalar = parent and isinstance(parent.type, Tensor) and not parent.type.shape and not parent.features
        if kind.shape or inside_scalar or not all(_is_scalar_load(kernel, call) for call in value.features):
            continue
        if (code := Synthesis(values, value).parameter(kind)) and code.text != text(value.node):
            yield _written_as(value, code)


def _is_scalar_load(kernel: Kernel, call: ast.AST) -> bool:
    kind = kernel.types.get(call)
    return called_name(call) == "load" and isinstance(kind, Tensor) and not kind.shape


def skip_plain_operations(kernel: Kernel) -> Iterator[Edit]:
    """tl.exp(x * 2 + y) → x: the cheapest source of the same type that keeps every operation of note"""
    values = values_of(kernel)
    for value in values.costliest_first:
        alike = [source for source in values.sources(value) if source.type == value.type and _keeps(source, value)]
        if value.type and alike:
            best = min(alike, key=lambda each: each.cost)
            yield swap(value.node, best.node)


def _keeps(source: Value, value: Value) -> bool:
    lost = value.features - source.features
    return not lost or (bool(source.features) and all(called_name(call) == "load" for call in lost))


def use_an_operand(kernel: Kernel) -> Iterator[Edit]:
    """a + b → a, or b: each nearest source of the same type"""
    values = values_of(kernel)
    for value in values.costliest_first:
        pending = [] if _is_alias(value) or value.type is None else operands(value.node)
        for node in pending:
            if kernel.types.get(node) == value.type:
                yield swap(value.node, node, label=place(node))
            else:
                pending += operands(node)
    for _, statement in kernel.statements():
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            plain = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
            yield swap(statement, plain)


def use_a_constant(kernel: Kernel) -> Iterator[Edit]:
    """tl.load(p + offsets) → tl.full([16, 16], 1, tl.float16)"""
    values = values_of(kernel)
    for value, kind in values.tensors():
        if not _is_alias(value) and (code := Synthesis(values, value).constant(kind)):
            yield _written_as(value, code)


def use_a_load(kernel: Kernel) -> Iterator[Edit]:
    """tl.exp(x) * y → tl.load(p + offsets), for where a constant would fold away"""
    values = values_of(kernel)
    for value, kind in values.tensors():
        is_plain_load = called_name(value.node) == "load" and any(
            map(_is_pointer, map(kernel.types.get, operands(value.node)))
        )
        if not _is_alias(value) and not is_plain_load and (code := Synthesis(values, value).loaded(kind)):
            yield _written_as(value, code)


def use_a_variable(kernel: Kernel) -> Iterator[Edit]:
    """tl.dot(a, tl.load(q)) → tl.dot(a, a)"""
    values = values_of(kernel)
    for value in values.costliest_first:
        alike = [name for name, kind in values.variables(value) if kind == value.type]
        if text(value.node) in alike:
            alike = alike[: alike.index(text(value.node))]
        for name in dict.fromkeys([*alike[:1], *alike[-1:]]):
            yield _written_as(value, Code(name), label=name)


def derive_from_variables(kernel: Kernel) -> Iterator[Edit]:
    """q + rows[:, None] * stride + columns[None, :] → p + offsets"""
    values = values_of(kernel)
    for value, kind in values.tensors():
        for code in () if _is_alias(value) else Synthesis(values, value).derived(kind):
            yield _written_as(value, code, label=code.text)


def use_any_operand(kernel: Kernel) -> Iterator[Edit]:
    """x[None, :] → x;  x.to(t) → x;  p + offsets → p: the type changes, and what reads it may not mind"""
    values = values_of(kernel)
    for value in values.costliest_first:
        if _is_condition(value) and not isinstance(value.parent, ast.If):
            continue  # only `if` takes any number for a condition in every release
        for node in operands(value.node):
            old, new = value.type, kernel.types.get(node)
            is_other = node in values.by_node and old != new and _is_pointer(old) == _is_pointer(new)
            if is_other and (new or not old) and not is_refused(values, value, new):
                yield swap(value.node, node, label=place(node))


def use_a_scalar(kernel: Kernel) -> Iterator[Edit]:
    """tl.store(p, x) → tl.store(p, 1), or tl.store(p, n): a scalar broadcasts"""
    values = values_of(kernel)
    for value in values.costliest_first:
        kind = value.type
        if _is_pointer(kind) or (isinstance(kind, Tensor) and kind.shape and not _broadcasts(value)):
            continue
        if isinstance(kind, Tensor) and is_refused(values, value, Tensor(kind.dtype)):
            continue
        # What the front end never reached has no type, and nothing would tell us that a number is wrong there.
        if kind is None and not (isinstance(value.node, ast.Name | ast.Call | ast.BinOp) and _broadcasts(value)):
            continue
        yield _written_as(value, Code("True" if _is_condition(value) else "1"), label=1)
        is_compound = len(descendants(value.node)) > 1
        if (
            isinstance(kind, Tensor)
            and is_compound
            and (code := Synthesis(values, value).parameter(Tensor(kind.dtype)))
        ):
            yield _written_as(value, code)


def use_one_element(kernel: Kernel) -> Iterator[Edit]:
    """p + tl.arange(0, 16) → p[None], where a scalar will not do"""
    for value, kind in values_of(kernel).tensors():
        if isinstance(value.node, ast.BinOp) and len(kind.shape) == 1:
            for node in operands(value.node):
                if kernel.types.get(node) == replace(kind, shape=()):
                    yield swap(value.node, expression("X[None]", value.node, X=node))


def branch_on_a_number(kernel: Kernel) -> Iterator[Edit]:
    """if flag: → if n:"""
    values = values_of(kernel)
    for value, _ in values.tensors():
        if isinstance(value.parent, ast.If) and _is_condition(value):
            numbers = Synthesis(values, value).variables(Tensor("int32"))
            for name in dict.fromkeys([*numbers[:1], *numbers[-1:]]):
                yield _written_as(value, Code(name), label=name)


def _broadcasts(value: Value) -> bool:
    if isinstance(value.parent, ast.Call):
        return bool(re.fullmatch(r"[tg]l\.(load|store|where|maximum|minimum|atomic_\w+)", text(value.parent.func)))
    return isinstance(value.parent, ast.stmt | ast.Compare | ast.BinOp)


def _is_pointer(kind: object) -> bool:
    return isinstance(kind, Tensor) and kind.pointer


def _is_condition(value: Value) -> bool:
    return isinstance(value.type, Tensor) and value.type.dtype == "int1" and not value.type.pointer
