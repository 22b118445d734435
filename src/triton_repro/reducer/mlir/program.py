"""A module as the engine sees it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from triton_repro.lang.ir.syntax import Block, Module, Operation, Value
from triton_repro.model.case import IrCase
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.mlir.editor import Edit, Editor

# The `16x32x` of `tensor<16x32xf16>`.
SHAPE = re.compile(r"(?:(?<=tensor<)|(?<=memdesc<)|(?<=tensordesc<))(?:\d+x)+")


def extents_of(shape: str) -> list[int]:
    """Read a match of SHAPE: `16x32x` → 16, 32."""
    return [int(extent) for extent in shape.removesuffix("x").split("x")]


class Size(NamedTuple):
    """The order of modules. Each field counts only where those before it are equal."""

    operations: int
    operands: int
    values: int
    extents: int  # the sum of the different ones
    attribute_length: int  # in characters, of the functions


@dataclass(frozen=True, eq=False)
class MlirProgram:
    """A parsed module, with the case that compiles it."""

    module: Module
    template: IrCase  # all but the text

    @cached_property
    def case(self) -> IrCase:
        return replace(self.template, text=str(self.module))

    @cached_property
    def operations(self) -> list[Operation]:
        return list(self.module.root.walk())

    @cached_property
    def blocks(self) -> list[tuple[Operation, Block]]:
        """Return each block after the operation that holds it."""
        return [(operation, block) for operation in self.operations if operation.regions for block in operation.blocks]

    @cached_property
    def used(self) -> set[Value]:
        return {value for operation in self.operations for value in operation.operands}

    @cached_property
    def values(self) -> list[Value]:
        results = [value for operation in self.operations for value in operation.results]
        return results + [value for _, block in self.blocks for value in block.arguments]

    @cached_property
    def dimensions(self) -> list[int]:
        """Return the different extents of all tensors, largest first."""
        shapes = {shape for value in self.values for shape in SHAPE.findall(self.module.types[value])}
        return sorted({extent for shape in shapes for extent in extents_of(shape)}, reverse=True)

    @cached_property
    def size(self) -> Size:
        functions = (operation for operation in self.operations if operation.is_function)
        return Size(
            operations=len(self.operations),
            operands=sum(len(operation.operands) for operation in self.operations),
            values=len(self.values),
            extents=sum(self.dimensions),
            attribute_length=sum(len(function.properties + function.attributes) for function in functions),
        )

    @property
    def extent(self) -> str:
        return f"{self.size.operations:,} operations"

    def apply(self, edits: Sequence[Edit]) -> MlirProgram | None:
        module = Editor(self.module).apply(edits)
        return MlirProgram(module, self.template) if module else None

    def learn(self, outcome: Outcome) -> MlirProgram:
        return self
