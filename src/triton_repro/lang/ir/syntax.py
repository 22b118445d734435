"""A module as a tree, and its text in the generic form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from triton_repro.lang.ir.brackets import dictionary_of, entries_of

Value = int  # unique in its module, and kept through edits


@dataclass(slots=True)
class Block:
    label: str
    arguments: list[Value]
    operations: list[Operation]

    def copy(self) -> Block:
        return Block(self.label, self.arguments[:], [operation.copy() for operation in self.operations])


Region = list[Block]


@dataclass(slots=True, eq=False)
class Operation:
    id: int  # kept through edits
    name: str
    results: list[Value] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    properties: str = ""
    regions: list[Region] = field(default_factory=list)
    attributes: str = ""
    location: str = ""

    def copy(self) -> Operation:
        return Operation(  # by position, which is faster: every candidate copies every operation
            self.id,
            self.name,
            self.results[:],
            self.operands[:],
            self.successors[:],
            self.properties,
            [[block.copy() for block in region] for region in self.regions],
            self.attributes,
            self.location,
        )

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    @property
    def is_function(self) -> bool:
        return bool(self.regions) and ("function_type" in self.properties or "function_type" in self.attributes)

    @property
    def is_module(self) -> bool:
        return self.name.endswith(".module")

    def walk(self) -> Iterator[Operation]:
        """Yield this operation and all inside it, in the order of the text."""
        waiting = [self]
        while waiting:
            operation = waiting.pop()
            yield operation
            if operation.regions:
                waiting += reversed([inner for block in operation.blocks for inner in block.operations])

    def get(self, name: str) -> str | None:
        """Return the text of a property or attribute, or None."""
        return {**entries_of(self.properties), **entries_of(self.attributes)}.get(name)

    def set(self, name: str, value: str | None) -> None:
        """Change a property or attribute that the operation already has. None removes it."""
        self.properties = _with_entry(self.properties, name, value)
        self.attributes = _with_entry(self.attributes, name, value)


def _with_entry(dictionary: str, name: str, value: str | None) -> str:
    entries = entries_of(dictionary)
    if name not in entries:
        return dictionary
    if value is None:
        del entries[name]
    else:
        entries[name] = value
    return dictionary_of(entries)


@dataclass(slots=True)
class Module:
    root: Operation
    types: dict[Value, str]
    argument_locations: dict[Value, str]
    before: str  # the text before the root: aliases
    after: str  # the text after it: aliases of locations, and resources

    def copy(self) -> Module:
        return Module(self.root.copy(), dict(self.types), self.argument_locations, self.before, self.after)

    def count_operations(self) -> int:
        """Count the operations, without the module that holds them."""
        count = sum(1 for _ in self.root.walk())
        return count - 1 if self.root.is_module else count

    def __str__(self) -> str:
        lines: list[str] = []
        self._print(self.root, "", lines)
        return self.before + "\n".join(lines) + "\n" + self.after

    def _print(self, operation: Operation, indent: str, lines: list[str]) -> None:
        text = f"{indent}{_names(operation.results)} = " if operation.results else indent
        text += f'"{operation.name}"({_names(operation.operands)})'
        if operation.successors:
            text += f"[{', '.join(operation.successors)}]"
        if operation.properties:
            text += f" <{operation.properties}>"
        for index, region in enumerate(operation.regions):
            lines.append(f"{indent}}}, {{" if index else f"{text} ({{")
            for block in region:
                lines.append(f"{indent}{block.label}{self._arguments(block)}:")
                for inner in block.operations:
                    self._print(inner, indent + "  ", lines)
        if operation.regions:
            text = f"{indent}}})"
        signature = f": ({self._types(operation.operands)}) -> ({self._types(operation.results)})"
        lines.append(" ".join(filter(None, [text, operation.attributes, signature, operation.location])))

    def _types(self, values: list[Value]) -> str:
        return ", ".join([self.types[value] for value in values])

    def _arguments(self, block: Block) -> str:
        typed = [
            f"%{argument}: {self.types[argument]} {self.argument_locations.get(argument, '')}".strip()
            for argument in block.arguments
        ]
        return f"({', '.join(typed)})" if typed else ""


def _names(values: list[Value]) -> str:
    return ", ".join([f"%{value}" for value in values])
