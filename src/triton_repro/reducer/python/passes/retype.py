"""Passes that put a value of another type in the place of one, where its reader may not mind."""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Iterator
from dataclasses import replace

from triton_repro.lang.python.syntax import (
    called_name,
    descendants,
    expression,
    language_function,
    operands,
    place,
    text,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, combined, swap
from triton_repro.reducer.python.passes.sinks import is_print, is_too_large_to_print
from triton_repro.reducer.python.passes.substitute import (
    first_and_last,
    is_plain_load,
    is_variable,
    nearest_operands,
    only_loads,
    written_as,
)
from triton_repro.reducer.python.refusals import is_receiver, is_refused
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Tensor, Type, is_data, is_pointer, is_scalar
from triton_repro.reducer.python.values import Value, Values, values_of


def use_float32(kernel: Kernel) -> Iterator[Edit]:
    """Replace the inputs of one dtype by 32-bit floats. They change together, since they may have to match.

    tl.full([16], 1, tl.float16) → scale.broadcast_to(16)
    """
    values = values_of(kernel)
    edits: dict[str, list[Edit]] = collections.defaultdict(list)
    for value, kind in values.tensors():
        is_input = called_name(value.node) in ("full", "zeros", "load") and kind.dtype != "fp32"
        if is_input and (code := Synthesis(values, value).splat(Tensor("fp32", kind.shape))):
            edits[kind.dtype].append(written_as(value, code))
    for dtype, group in edits.items():
        yield replace(combined(group), key=dtype)


def use_any_variable(kernel: Kernel) -> Iterator[Edit]:
    """Replace a tensor by a variable of its shape and another dtype, which its reader may not mind.

    f(offsets, tl.exp(x)) → f(offsets, offsets), or f(x, tl.exp(x)), or f(offsets, tl.exp(offsets))
    """
    parameters = dict(kernel.case.arguments)
    values = values_of(kernel)
    for value, kind in values.tensors():
        is_local = is_variable(value) and text(value.node) not in parameters
        is_offset = not kind.pointer and is_pointer(kernel.types.get(value.parent))
        if is_local or is_offset or _is_condition(value):
            continue
        for name, other in values.variables(value):
            is_alike = isinstance(other, Tensor) and other != kind and replace(other, dtype=kind.dtype) == kind
            if is_alike and not is_refused(values, value, other):
                yield written_as(value, Code(name))
                break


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
            if node not in values.by_node or not _is_another_type(value.type, new):
                continue
            if not is_refused(values, value, new) and not _prints_more(value, new):
                yield swap(value.node, node, label=place(node))


def use_the_offsets(kernel: Kernel) -> Iterator[Edit]:
    """Replace a load by the offsets that it loads from, for where only their shape or layout matters.

    tl.load(p + offsets) → offsets
    """
    values = values_of(kernel)
    for value, kind in values.tensors():
        if is_plain_load(kernel, value.node) and kind.shape and isinstance(call := value.node, ast.Call) and call.args:
            wanted = replace(kind, dtype="int32")
            for node in nearest_operands(kernel, call.args[0], wanted):
                if not is_refused(values, value, wanted):
                    yield swap(value.node, node, label=place(node))


def use_an_operator(kernel: Kernel) -> Iterator[Edit]:
    """Multiply two operands of an elementwise call, for where it only brings them together.

    tl.where(m, x, 0) → m * x
    """
    values = values_of(kernel)
    for value, _ in values.tensors():
        if language_function(value.node) in ("where", "maximum", "minimum"):
            tensors = [node for node in operands(value.node) if is_data(kernel.types.get(node))]
            if len(tensors) == 2:
                yield swap(value.node, expression("A * B", value.node, A=tensors[0], B=tensors[1]))


def _is_another_type(old: Type | None, new: Type | None) -> bool:
    """Say whether `new` is a known type that differs from `old`, but not in being a pointer or a tensor."""
    is_same_class = old is None or type(old) is type(new)
    return new is not None and new != old and is_same_class and is_pointer(old) == is_pointer(new)


def _prints_more(value: Value, new: Type | None) -> bool:
    """Say whether a print of a number would become one of a large tensor, which its sink was chosen to avoid."""
    return is_print(value.parent) and is_scalar(value.type) and is_too_large_to_print(new)


def use_a_scalar(kernel: Kernel) -> Iterator[Edit]:
    """Replace a value by a number or a scalar parameter, where that broadcasts.

    tl.store(pointers, tl.exp(x)) → tl.store(pointers, 1), or tl.store(pointers, scale)
    """
    values = values_of(kernel)
    for value in values.costliest_first:
        if not _may_be_a_scalar(values, value):
            continue
        if not is_receiver(value):
            yield written_as(value, Code(_number_for(value)), label=1)
        is_compound = len(descendants(value.node)) > 1
        if is_compound and isinstance(value.type, Tensor):
            code = Synthesis(values, value).parameter(Tensor(value.type.dtype))
            if code:
                yield written_as(value, code)


def _number_for(value: Value) -> str:
    if _is_condition(value):
        return "True"
    return "16" if called_name(value.parent) == "range" else "1"  # a loop of one turn folds away


def _may_be_a_scalar(values: Values, value: Value) -> bool:
    kind = value.type
    if kind is None:  # the front end never got there, so no probe would tell us that a number is wrong
        return isinstance(value.node, ast.Name | ast.Call | ast.BinOp) and _broadcasts(value)
    if not isinstance(kind, Tensor):
        return False
    if kind.pointer or (kind.shape and not _broadcasts(value)):
        return False
    if kind.shape and not only_loads(value):
        return False  # `use_a_constant` has asked whether those calls are needed
    return not is_refused(values, value, Tensor(kind.dtype))


def use_one_element(kernel: Kernel) -> Iterator[Edit]:
    """Replace a vector by one of a single element, for where a scalar will not do.

    p + tl.arange(0, 16) → p[None]
    """
    for value, kind in values_of(kernel).tensors():
        if isinstance(value.node, ast.BinOp) and len(kind.shape) == 1:
            for node in operands(value.node):
                if kernel.types.get(node) == kind.scalar:
                    yield swap(value.node, expression("X[None]", value.node, X=node))


def branch_on_a_number(kernel: Kernel) -> Iterator[Edit]:
    """Test a number that is at hand, so that the condition can go.

    if flag: print('', n) → if n: print('', n)
    """
    values = values_of(kernel)
    for value, _ in values.tensors():
        if isinstance(value.parent, ast.If) and _is_condition(value):
            numbers = Synthesis(values, value).variables(Tensor("int32"))
            for name in first_and_last(numbers):
                yield written_as(value, Code(name), label=name)


def _broadcasts(value: Value) -> bool:
    """Say whether the parent of `value` would stretch a scalar to the shape that it needs."""
    if isinstance(value.parent, ast.Call):
        return bool(re.fullmatch(r"[tg]l\.(load|store|where|maximum|minimum|atomic_\w+)", text(value.parent.func)))
    return isinstance(value.parent, ast.stmt | ast.Compare | ast.BinOp)


def _is_condition(value: Value) -> bool:
    return isinstance(value.type, Tensor) and value.type.dtype == "int1" and not value.type.pointer
