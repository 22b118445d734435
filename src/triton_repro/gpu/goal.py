"""A failure that shows only when the kernel runs: a fault, a hang or a wrong result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.replay import replay
from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Suspect
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.job import Job
from triton_repro.runners.context import Context


@dataclass(frozen=True, eq=False)
class DiagnosedLaunch(Goal):
    """A launch that has been replayed and diagnosed here, and so can be reduced."""

    case: KernelCase  # that was diagnosed
    diagnosis: Diagnosis
    configs: Mapping[int, Verdict]  # by index into the autotuner's list


def confirm_launch(suspects: Sequence[Suspect], runner: GpuRunner, context: Context) -> Job:
    """Replay the launches that may be the problem, and diagnose the one that is."""
    finding, diagnosis, configs = replay(suspects, runner, context)
    goal = DiagnosedLaunch(finding.failure, kernel_of(finding.case), diagnosis, configs)
    return Job(finding, goal, runner, context)
