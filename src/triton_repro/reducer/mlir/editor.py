"""Applies edits to a copy of a module, and ties up what they leave loose."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from triton_repro.lang.ir.brackets import dictionary_of, end_of_group, entries_of, items_of, listed
from triton_repro.lang.ir.syntax import Module, Operation, Value


@dataclass(frozen=True)
class Edit:
    """A call of `change(editor, operation, *details)`, which is made on a copy of the module."""

    change: Callable[..., None]
    operation: int  # its id
    details: tuple[Any, ...] = ()

    @property
    def key(self) -> Hashable:
        return self


class Editor:
    """A copy of a module, and the changes that are noted for it. They are carried out together, at the end.

    A value that is still used when its definition has gone becomes an argument of its function.
    """

    def __init__(self, module: Module) -> None:
        self.module = module.copy()
        self._operations = {operation.id: operation for operation in self.module.root.walk()}
        self._replacements: dict[int, list[Operation]] = {}
        self._substitutes: dict[Value, Value] = {}
        self.hints: dict[Value, str] = {}  # the attributes of arguments, where they are to change

    def apply(self, edits: Iterable[Edit]) -> Module | None:
        """Return the edited module, or None if the edits clash or leave a value undefined outside any function."""
        made: set[Callable[..., None]] = set()
        for edit in edits:
            if edit.operation in self._replacements:
                continue
            try:
                edit.change(self, self._operations[edit.operation], *edit.details)
            except (LookupError, ValueError, StopIteration):
                if made <= {edit.change}:
                    raise  # the edits of one pass must not clash, so this is a bug
                return None  # another kind of edit took away what this one looks for
            made.add(edit.change)
        undefined = self._finish(self.module.root)
        return None if undefined else self.module

    def replace(self, operation: Operation, others: list[Operation]) -> None:
        """Put other operations, or none, in the place of this one."""
        self._replacements[operation.id] = others

    def bypass(self, operation: Operation) -> None:
        """Remove an operation, and give its operand to its users, whatever the type of that."""
        if self._resolve(operation.operands[0]) != operation.results[0]:
            self._substitutes.setdefault(operation.results[0], operation.operands[0])
        self.replace(operation, [])

    def substitute(self, values: Iterable[Value], others: Iterable[Value]) -> None:
        """Make the users of each value use its partner in `others`. Pairs of different types are left alone."""
        types = self.module.types
        for value, other in zip(values, others, strict=False):
            if types[value] == types[other] and self._resolve(other) != value:
                self._substitutes.setdefault(value, other)

    def set_arguments(self, function: Operation, arguments: list[Value]) -> None:
        """Give a function these arguments, and make its type and the hints of its arguments match."""
        hints = {**hints_of(function), **self.hints}
        function.blocks[0].arguments = arguments
        kept = [hints.get(argument, "{}") for argument in arguments]
        function.set("arg_attrs", None)
        if any(hint != "{}" for hint in kept):
            function.properties = dictionary_of({"arg_attrs": listed(kept, "[]"), **entries_of(function.properties)})
        inputs = listed([self.module.types[argument] for argument in arguments], "()")
        function.set("function_type", _with_inputs(function.get("function_type") or "", inputs))

    def _resolve(self, value: Value) -> Value:
        """Return the value that stands for this one after all substitutions."""
        while value in self._substitutes:
            value = self._substitutes[value]
        return value

    def _expanded(self, operations: list[Operation]) -> list[Operation]:
        """Return the operations with their replacements in their places."""
        expanded = []
        for operation in operations:
            others = self._replacements.get(operation.id)
            expanded += [operation] if others is None else self._expanded(others)
        return expanded

    def _finish(self, operation: Operation) -> dict[Value, None]:
        """Carry out the changes inside an operation. Return the values that it takes from outside, in order."""
        operation.operands = [self._resolve(value) for value in operation.operands]
        needed: dict[Value, None] = {}
        defined: set[Value] = set()
        for block in operation.blocks:
            block.operations = self._expanded(block.operations)
            defined.update(block.arguments)
            for inner in block.operations:
                needed.update(self._finish(inner))
                defined.update(inner.results)
        outside = [value for value in needed if value not in defined]
        if outside and operation.is_function:
            self.set_arguments(operation, operation.blocks[0].arguments + outside)
            outside = []
        return dict.fromkeys(operation.operands + outside)


def hints_of(function: Operation) -> dict[Value, str]:
    """Return the attributes of each of a function's arguments."""
    return dict(zip(function.blocks[0].arguments, items_of(function.get("arg_attrs") or ""), strict=False))


def _with_inputs(signature: str, inputs: str) -> str:
    """Replace the inputs in the type of a function: `(i32) -> ()`, or `!llvm.func<void (i32)>`."""
    if signature.startswith("("):
        return inputs + signature[end_of_group(signature, 0) :]
    openings = (at for at, character in enumerate(signature) if character == "(")
    last_group = next(at for at in openings if end_of_group(signature, at) == len(signature) - 1)
    return f"{signature[:last_group]}{inputs}>"
