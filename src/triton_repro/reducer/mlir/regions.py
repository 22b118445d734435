"""Passes over structured control flow: loops, branches and the values that they carry."""

from __future__ import annotations

from collections.abc import Iterator

from triton_repro.lang.ir.brackets import entries_of, items_of, listed
from triton_repro.lang.ir.syntax import Operation, Value
from triton_repro.reducer.mlir.editor import Edit, Editor
from triton_repro.reducer.mlir.operations import is_terminator
from triton_repro.reducer.mlir.program import MlirProgram

_BOUNDS = 3  # the operands of scf.for before its initial values


def inline_regions(program: MlirProgram) -> Iterator[Edit]:
    """Replace a loop by one turn of its body, and a branch by one of its arms."""
    for operation in program.operations:
        if not operation.is_function and not operation.is_module:
            for index, region in enumerate(operation.regions):
                if len(region) == 1 and len(region[0].operations) > 1:
                    yield Edit(_inline, operation.id, (index,))


def _inline(editor: Editor, operation: Operation, index: int) -> None:
    block = operation.regions[index][0]
    inputs = operation.operands
    if operation.name == "scf.for":
        inputs = inputs[:1] + inputs[_BOUNDS:]  # the counter starts at the lower bound
    editor.substitute(block.arguments, inputs)
    if is_terminator(block.operations[-1]):
        yielded = block.operations.pop().operands
        editor.substitute(reversed(operation.results), reversed(yielded))  # from the end, past a while's condition
    editor.replace(operation, block.operations)


def drop_else(program: MlirProgram) -> Iterator[Edit]:
    """scf.if %c { a } else { b } → scf.if %c { a }"""
    for operation in program.operations:
        if operation.name == "scf.if" and not operation.results and operation.regions[1]:
            yield Edit(_drop_else, operation.id)


def _drop_else(_: Editor, operation: Operation) -> None:
    operation.regions[1] = []


def drop_carried_values(program: MlirProgram) -> Iterator[Edit]:
    """Remove a result of a branch, or a value that a loop carries, which then keeps its initial value."""
    for operation in reversed(program.operations):
        if operation.name in ("scf.for", "scf.if", "scf.while"):
            yield from (Edit(_drop_result, operation.id, (result,)) for result in operation.results)
        if operation.name == "scf.while":
            for argument in operation.blocks[0].arguments:
                yield Edit(_drop_while_input, operation.id, (argument,))


def _drop_result(editor: Editor, operation: Operation, result: Value) -> None:
    index = operation.results.index(result)
    _drop_from_attributes(operation, index)
    del operation.results[index]
    if operation.name == "scf.while":
        before, after = operation.blocks
        del before.operations[-1].operands[1 + index]  # after the condition
        del after.arguments[index]
        return
    for block in operation.blocks:
        del block.operations[-1].operands[index]
    if operation.name == "scf.for":
        initial = operation.operands.pop(_BOUNDS + index)
        argument = operation.blocks[0].arguments.pop(1 + index)  # after the counter
        editor.substitute([result, argument], [initial, initial])


def _drop_from_attributes(operation: Operation, index: int) -> None:
    """Remove one item from each attribute that lists something for every result."""
    for name, value in entries_of(operation.attributes).items():
        if value.startswith("[") and len(items := items_of(value)) == len(operation.results):
            operation.set(name, listed(items[:index] + items[index + 1 :], "[]"))


def _drop_while_input(editor: Editor, operation: Operation, argument: Value) -> None:
    before, after = operation.blocks
    index = before.arguments.index(argument)
    editor.substitute([before.arguments.pop(index)], [operation.operands.pop(index)])
    del after.operations[-1].operands[index]
