from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from triton_repro.case import Case
from triton_repro.failure import Failure
from triton_repro.inputs.finding import Finding
from triton_repro.shrink.ir import ReducedIr


@dataclass(frozen=True)
class Shrunk:
    """All that a shrink learned, from which the report is written."""

    finding: Finding  # the original
    case: Case
    failure: Failure
    script: str  # repro.py
    verified: bool
    control: str | None
    ir: ReducedIr | None
    side_finds: Sequence[tuple[Case, Failure]]
    probes: int
    seconds: float
    seconds_to_script: float | None
    complete: bool
    interrupted: bool
