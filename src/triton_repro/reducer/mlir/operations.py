"""Passes that remove or simplify single operations."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from triton_repro.lang.ir.syntax import Operation, Value
from triton_repro.reducer.mlir.editor import Edit, Editor
from triton_repro.reducer.mlir.program import SHAPE, MlirProgram, extents_of

_TERMINATOR = re.compile(r"(?:return|yield|condition|terminator|unreachable|\.partitions)$")
# The type of a number, or of a tensor or vector of numbers.
_NUMERIC_TYPE = re.compile(r"(?P<shaped>(?:tensor|vector)<(?:\d+x)*)?(?P<element>i\d+|index|b?f\d\w*)(?:[,>].*)?")
_REQUIRED_OPERANDS = {"tt.load": 1, "tt.store": 2}


def is_terminator(operation: Operation) -> bool:
    return bool(operation.successors or _TERMINATOR.search(operation.name))


def _is_unary(operation: Operation) -> bool:
    return len(operation.operands) == len(operation.results) == 1


def remove_operations(program: MlirProgram) -> Iterator[Edit]:
    """Remove each operation, last first, so that each cut frees the next. A result still in use becomes an argument."""
    for operation in reversed(program.operations[1:]):
        if not is_terminator(operation):
            yield Edit(_remove, operation.id)


def _remove(editor: Editor, operation: Operation) -> None:
    editor.replace(operation, [])


def reuse_values(program: MlirProgram) -> Iterator[Edit]:
    """%b = op(%a) → %a; where no operand has its type, the nearest earlier value that has."""
    types = program.module.types
    for _, block in reversed(program.blocks):
        latest = {types[value]: value for value in block.arguments}
        for operation in block.operations:
            if len(operation.results) == 1 and operation.operands and operation.results[0] in program.used:
                kind = types[operation.results[0]]
                alike = [value for value in operation.operands if types[value] == kind]
                if not alike and kind in latest:
                    alike = [latest[kind]]
                yield from (Edit(_reuse, operation.id, (value,)) for value in dict.fromkeys(alike))
            latest.update((types[value], value) for value in operation.results)


def _reuse(editor: Editor, operation: Operation, value: Value) -> None:
    editor.substitute(operation.results, [value])
    editor.replace(operation, [])


def bypass_conversions(program: MlirProgram) -> Iterator[Edit]:
    """%b = convert(%a); print %b → print %a. Only a user with no results can take any type."""
    strict_users = (user for user in program.operations if user.results or is_terminator(user))
    may_change_type = program.used - {value for user in strict_users for value in user.operands}
    for operation in reversed(program.operations):
        if _is_unary(operation) and operation.results[0] in may_change_type:
            yield Edit(Editor.bypass, operation.id)


def store_unconverted(program: MlirProgram) -> Iterator[Edit]:
    """%b = convert(%a); tt.store %p, %b → tt.store %q, %a, where %q is a new argument that suits %a."""
    stored = {operation.operands[1] for operation in program.operations if operation.name == "tt.store"}
    for operation in reversed(program.operations):
        if not _is_unary(operation) or operation.results[0] not in stored:
            continue
        kind = program.module.types[operation.operands[0]]
        if found := _NUMERIC_TYPE.fullmatch(kind):
            start, end = found.span("element")
            pointer = f"{kind[:start]}!tt.ptr<{found['element']}>{kind[end:]}"
            yield Edit(_store_operand, operation.id, (pointer,))


def _store_operand(editor: Editor, operation: Operation, kind: str) -> None:
    pointer = max(editor.module.types) + 1
    editor.module.types[pointer] = kind
    for user in editor.module.root.walk():
        if user.name == "tt.store" and user.operands[1] == operation.results[0]:
            user.operands = [pointer, operation.operands[0]]
    editor.replace(operation, [])


def hint_at_addresses(program: MlirProgram) -> Iterator[Edit]:
    """Replace the arithmetic behind a tensor of addresses by an argument that is hinted aligned and contiguous."""
    addresses = {user.operands[0] for user in program.operations if user.name in _REQUIRED_OPERANDS}
    for operation in reversed(program.operations):
        if len(operation.results) == 1 and operation.results[0] in addresses:
            rank = len(_shape_of(program.module.types[operation.results[0]]))
            for axis in reversed(range(rank)):
                yield Edit(_make_argument, operation.id, (axis,))


def _shape_of(kind: str) -> list[int]:
    found = SHAPE.search(kind)
    return extents_of(found[0]) if found else []


def _make_argument(editor: Editor, operation: Operation, axis: int) -> None:
    extents = _shape_of(editor.module.types[operation.results[0]])
    runs = ", ".join(str(extent) if at == axis else "1" for at, extent in enumerate(extents))
    kind = f"tensor<{len(extents)}xi32>"
    hints = f"{{tt.contiguity = dense<[{runs}]> : {kind}, tt.divisibility = dense<16> : {kind}}}"
    editor.hints[operation.results[0]] = hints
    editor.replace(operation, [])


def use_constants(program: MlirProgram) -> Iterator[Edit]:
    """%b = op(%a) → %b = constant 0, where an argument will not do and that frees the operation behind %a."""
    uses = collections.Counter(value for operation in program.operations for value in set(operation.operands))
    freed = {value for operation in program.operations for value in operation.results if uses[value] == 1}
    for operation in reversed(program.operations):
        if len(operation.results) == 1 and uses[operation.results[0]] and not freed.isdisjoint(operation.operands):
            kind = program.module.types[operation.results[0]]
            if found := _NUMERIC_TYPE.fullmatch(kind):
                zero = "0" if found["element"].startswith("i") else "0.0"
                yield Edit(_make_constant, operation.id, (f"dense<{zero}>" if found["shaped"] else zero,))


def _make_constant(editor: Editor, operation: Operation, literal: str) -> None:
    operation.name = "llvm.mlir.constant" if operation.name.startswith("llvm.") else "arith.constant"
    operation.properties = f"{{value = {literal} : {editor.module.types[operation.results[0]]}}}"
    operation.operands = []
    operation.regions = []


def drop_masks(program: MlirProgram) -> Iterator[Edit]:
    """tt.load %p, %mask, %other → tt.load %p"""
    for operation in program.operations:
        if operation.name in _REQUIRED_OPERANDS and len(operation.operands) > _REQUIRED_OPERANDS[operation.name]:
            yield Edit(_drop_mask, operation.id)


def _drop_mask(_: Editor, operation: Operation) -> None:
    del operation.operands[_REQUIRED_OPERANDS[operation.name] :]
    operation.set("operandSegmentSizes", "array<i32: 1, 0, 0>")
