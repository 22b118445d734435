"""Makes tensors smaller, where their layouts allow it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from triton_repro.lang.ir.syntax import Operation
from triton_repro.reducer.mlir.editor import Edit, Editor
from triton_repro.reducer.mlir.program import SHAPE, MlirProgram, extents_of

_SMALLEST = 16  # what a dot needs; less would be no easier to read
# Other layouts are made for their tile. The verifier would accept a smaller one, but Triton never writes that.
_TIED_TO_ITS_SHAPE = re.compile(r"#(?!(?:\w+\.)?(?:blocked|slice))")
_CONTIGUITY = re.compile(r"tt\.contiguity = dense<[^<>]*>")


def shrink_dimensions(program: MlirProgram) -> Iterator[Edit]:
    """Change every dimension of one extent to 16, or else halve it."""
    kinds = {program.module.types[value] for value in program.values}
    tied = {shape for kind in kinds if _TIED_TO_ITS_SHAPE.search(kind) for shape in SHAPE.findall(kind)}
    fixed = {extent for shape in tied for extent in extents_of(shape)}
    for extent in program.dimensions:
        if extent not in fixed and extent >= 2 * _SMALLEST:
            for smaller in sorted({_SMALLEST, extent // 2}):
                yield Edit(_resize, program.module.root.id, (str(extent), str(smaller)))


def _resize(editor: Editor, root: Operation, old: str, new: str) -> None:
    def resized(text: str) -> str:
        text = _CONTIGUITY.sub(lambda runs: re.sub(rf"\b{old}\b", new, runs[0]), text)
        return SHAPE.sub(lambda shape: "x".join(new if part == old else part for part in shape[0].split("x")), text)

    kinds = {kind: resized(kind) for kind in set(editor.module.types.values())}
    editor.module.types = {value: kinds[kind] for value, kind in editor.module.types.items()}
    editor.hints = {value: resized(hints) for value, hints in editor.hints.items()}
    for operation in root.walk():
        operation.properties = resized(operation.properties)
        operation.attributes = resized(operation.attributes)
        if operation.name == "tt.make_range" and operation.get("end") == f"{old} : i32":
            operation.set("end", f"{new} : i32")
