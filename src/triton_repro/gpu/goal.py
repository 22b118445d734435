"""The goal of a confirmed launch. It carries the diagnosis from `confirm_launch` to `launch_plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_repro.gpu.blame import Diagnosis
from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import LeadRow
from triton_repro.oracle.goal import Goal


@dataclass(frozen=True, eq=False)
class DiagnosedLaunch(Goal):
    """A launch that has been replayed and diagnosed here, and so can be reduced."""

    case: KernelCase  # that was diagnosed
    diagnosis: Diagnosis
    configs: Mapping[int, Verdict]  # by index into the autotuner's list
    leads: Sequence[LeadRow] = ()
    checked: int | None = None  # launches of the program, for a wrong result
    total: int | None = None
