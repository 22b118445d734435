"""The plan that reduces a launch: first its real data, then its source, then its grid and buffers."""

import functools
import math
import time
from dataclasses import dataclass, replace

from triton_repro.gpu.blame import Blame
from triton_repro.gpu.buffers import with_buffers
from triton_repro.gpu.candidates import CandidateTest
from triton_repro.gpu.conclusion import conclude
from triton_repro.gpu.diagnose import diagnose
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.recheck import Rechecker
from triton_repro.gpu.reduce_data import LaunchData, data_passes
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.tensors import sealed, unsealed
from triton_repro.model.case import Case, KernelCase, SourceLine, kernel_of
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.reducer.plan import Plan
from triton_repro.reducer.search import Rules, Search
from triton_repro.reducer.source import reduce_source
from triton_repro.runners.runner import Request, Runner
from triton_repro.system.deadline import Deadline

_REAL_DATA_SECONDS = 20.0
_CHECK_SECONDS = 10.0  # a fresh process must import torch and open the GPU


@dataclass(frozen=True, eq=False)
class _FailsForTheSameReason(Goal):
    test: CandidateTest

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        return self.test.run(kernel_of(case))


def launch_plan(job: Job) -> Plan:
    """Plan to reduce the launch of a job that `confirm_launch` made."""
    runner = job.runner
    assert isinstance(runner, GpuRunner)
    launch = _diagnosed(job, runner)
    controls = launch.diagnosis.controls
    control_runner = runner_under(controls[0], runner, job.context) if controls else runner
    assert isinstance(control_runner, GpuRunner)
    test = CandidateTest(launch.case, launch.diagnosis, runner, control_runner)
    start = _numbered(launch.case)
    rechecker = Rechecker(launch, start, runner, job.context)
    rules = Rules(
        _FailsForTheSameReason(launch.failure, test),
        accepts=lambda case: case == start or test.keeps_the_flaws(kernel_of(case)),
        check_seconds=_CHECK_SECONDS,
        to_save=lambda case: sealed(kernel_of(case), include_data=False),
        from_saved=lambda case: unsealed(kernel_of(case), launch.case),
    )
    end = _end_of_the_search(launch, job.context.deadline)
    return Plan(
        [start],
        [_replace_real_data, lambda search: search.end_by(end), reduce_source, _reduce_data],
        rules,
        guard=lambda case: rechecker.holds(kernel_of(case)),
        conclude=functools.partial(conclude, launch, rechecker, runner),
    )


def _end_of_the_search(launch: DiagnosedLaunch, deadline: Deadline) -> float:
    """A flawed kernel needs a fix and no report, so it gets as long as its verdict took, unless a budget says more."""
    if launch.diagnosis.blame is Blame.KERNEL and not deadline.has_budget:
        return time.monotonic() + deadline.seconds_used
    return math.inf


def _diagnosed(job: Job, runner: GpuRunner) -> DiagnosedLaunch:
    """Return the job's launch, diagnosed again if its kernel has been renamed since."""
    launch = job.goal
    assert isinstance(launch, DiagnosedLaunch)
    case = kernel_of(job.finding.case)
    if case == launch.case:
        return launch
    old = launch.diagnosis
    diagnosis = diagnose(case, launch.failure, runner, job.context)
    diagnosis = replace(diagnosis, mends_the_check=old.mends_the_check, is_generated=old.is_generated)
    return replace(launch, case=case, diagnosis=diagnosis, leads=())  # they have the old names


def _numbered(case: KernelCase) -> KernelCase:
    """Make each line its own origin, so that a candidate's flaws can be matched with those of the diagnosis."""
    lines = range(1, case.source.count("\n") + 2)
    return replace(with_buffers(case), origins={line: SourceLine("", line) for line in lines})


def _replace_real_data(search: Search) -> None:
    """Make up data in place of the user's. A bundle is of no use until then, so this may use the budget's grace."""
    deadline = search.job.context.deadline
    search.overtime = time.monotonic() + min(_REAL_DATA_SECONDS, deadline.seconds_left + deadline.grace / 2)
    _reduce_data(search, keeps_room=True)
    search.overtime = 0.0


def _reduce_data(search: Search, *, keeps_room: bool = False) -> None:
    sighting = search.job.finding.suspect.sighting
    data = LaunchData(with_buffers(kernel_of(search.case)), sighting.summaries if sighting else {}, keeps_room)
    search.read(data, "Reducing the grid and the data")
    search.run(data_passes(data))
