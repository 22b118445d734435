"""The smallest IR that shows a problem, and the IR before each pass, ready to be written."""

from collections.abc import Mapping
from dataclasses import dataclass

from triton_repro.model.case import IrCase
from triton_repro.model.manifest import IrTestRow, PassRow


@dataclass(frozen=True)
class PassDump:
    """One file of a bundle's `passes/` folder."""

    name: str  # its file in the bundle: passes/007-ttgir-tritongpu-coalesce.mlir
    stage: str
    pass_name: str | None  # None for the input of a stage that has no MLIR passes, and for the result of the last pass
    text: str  # the IR before it
    changed: bool | None  # None for the one that failed, and where the IR was too large to compare
    failed: bool

    @property
    def row(self) -> PassRow:
        return PassRow(self.name, self.stage, self.pass_name, self.changed, self.failed)


@dataclass(frozen=True)
class ReducedIr:
    """All the IR that goes into a bundle."""

    file_name: str  # crash.mlir, crash.ll or crash.ptx
    text: str  # that file, with its RUN line
    pipeline: tuple[str, ...]  # as triton-opt spells them
    operations: tuple[int, int]  # before and after; lines, below MLIR
    passes: tuple[PassDump, ...]  # of the reduced kernel, or of the reduced IR where there is no kernel
    original_files: Mapping[str, str]  # the unreduced IR by file name
    case: IrCase  # what `text` holds
    with_the_fix: IrTestRow | None = None
