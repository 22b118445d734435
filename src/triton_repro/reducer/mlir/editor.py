"""Applies edits to a copy of a module, and ties up what they leave loose."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from triton_repro.lang.ir.brackets import dictionary_of, end_of_group, entries_of, items_of, listed
from triton_repro.lang.ir.syntax import Module, Operation, Value


@dataclass(frozen=True)
class Edit:
    """Calls `change(editor, operation, *details)` on the copy of that operation."""

    change: Callable[..., None]
    operation: int
    details: tuple[Any, ...] = ()

    @property
    def key(self) -> Hashable:
        return self


class Editor:
    """A value that is still used when its definition has gone becomes an argument of its function."""

    def __init__(self, module: Module) -> None:
        self.module = module.copy()
        self._operations = {operation.id: operation for operation in self.module.root.walk()}
        self._replacements: dict[int, list[Operation]] = {}
        self._substitutes: dict[Value, Value] = {}
        self.hints: dict[Value, str] = {}  # the attributes of arguments, where they are to change

    def apply(self, edits: Iterable[Edit]) -> Module | None:
        """None if the edits clash, or leave a value without a definition outside of any function."""
        made: set[Callable[..., None]] = set()
        for edit in edits:
            if edit.operation not in self._replacements:
                try:
                    edit.change(self, self._operations[edit.operation], *edit.details)
                except (LookupError, ValueError, StopIteration):
                    if made <= {edit.change}:
                        raise
                    return None  # another kind of edit took away what this one looks for
                made.add(edit.change)
        return None if self._finish(self.module.root) else self.module

    def replace(self, operation: Operation, others: list[Operation]) -> None:
        self._replacements[operation.id] = others

    def bypass(self, operation: Operation) -> None:
        """Its users get its operand, whatever the type of that."""
        if self._resolve(operation.operands[0]) != operation.results[0]:
            self._substitutes.setdefault(operation.results[0], operation.operands[0])
        self.replace(operation, [])

    def substitute(self, values: Iterable[Value], others: Iterable[Value]) -> None:
        """Pairs of different types are left alone."""
        types = self.module.types
        for value, other in zip(values, others, strict=False):
            if types[value] == types[other] and self._resolve(other) != value:
                self._substitutes.setdefault(value, other)

    def set_arguments(self, function: Operation, arguments: list[Value]) -> None:
        entry = function.blocks[0]
        hints = {**hints_of(function), **self.hints}
        entry.arguments = arguments
        kept = [hints.get(argument, "{}") for argument in arguments]
        function.set("arg_attrs", None)
        if set(kept) - {"{}"}:
            function.properties = dictionary_of({"arg_attrs": listed(kept, "[]"), **entries_of(function.properties)})
        inputs = listed([self.module.types[argument] for argument in arguments], "()")
        signature = function.get("function_type") or ""
        if signature.startswith("("):
            function.set("function_type", inputs + signature[end_of_group(signature, 0) :])
        else:  # !llvm.func<void (i32)>
            opening = next(at for at, char in enumerate(signature) if _is_last_group(signature, at, char))
            function.set("function_type", f"{signature[:opening]}{inputs}>")

    def _resolve(self, value: Value) -> Value:
        while value in self._substitutes:
            value = self._substitutes[value]
        return value

    def _expanded(self, operations: list[Operation]) -> list[Operation]:
        expanded = []
        for operation in operations:
            others = self._replacements.get(operation.id)
            expanded += [operation] if others is None else self._expanded(others)
        return expanded

    def _finish(self, operation: Operation) -> dict[Value, None]:
        """Carries out the replacements inside an operation. Gives the values that it takes from outside, in order."""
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
    return dict(zip(function.blocks[0].arguments, items_of(function.get("arg_attrs") or ""), strict=False))


def _is_last_group(signature: str, at: int, char: str) -> bool:
    return char == "(" and end_of_group(signature, at) == len(signature) - 1
