"""Reduces the IR that enters the failing pass, and the list of passes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from triton_repro.case import Case
from triton_repro.failure import Failure
from triton_repro.shrink.context import Context


@dataclass(frozen=True)
class PassDump:
    name: str  # its file in the bundle: passes/007-ttgir-tritongpu-coalesce.mlir
    stage: str
    pass_name: str | None  # None for the input of a stage that has no MLIR passes
    text: str  # the IR before it
    changed: bool | None  # None for the one that failed
    failed: bool


@dataclass(frozen=True)
class ReducedIr:
    case: Case  # for IR input, this is the bundle's case
    failure: Failure | None  # as a fresh process showed it; None if it was not verified
    file_name: str  # crash.mlir, crash.ll or crash.ptx
    text: str  # that file, with its RUN line
    pipeline: tuple[str, ...]  # as triton-opt spells them
    operations: tuple[int, int]  # before and after; lines, below MLIR
    passes: tuple[PassDump, ...]  # of the reduced kernel, or of the reduced IR where there is no kernel
    original_files: Mapping[str, str]  # the unreduced IR by file name; empty without --include-original


def reduce_ir(case: Case, context: Context) -> ReducedIr | None:
    """`case` is the reduced kernel, or the IR that the user gave. None for a failure in the front end."""
    return None
