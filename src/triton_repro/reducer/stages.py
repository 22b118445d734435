"""Reduces a kernel: its source and, for a launch, its grid and its data."""

import functools
import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from triton_repro.gpu.reduce_data import LaunchData, data_passes
from triton_repro.gpu.script import with_buffers
from triton_repro.lang.python.limits import admit
from triton_repro.model.case import Case, KernelCase, kernel_of
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Stage
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.reducer.controls import keep_legal
from triton_repro.reducer.driver import Driver, DriverStep, Plan, Reduced, allow_for_flakiness, keep_verified
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.schedule import reduce_kernel
from triton_repro.runners.runner import Request, StopPoint

_ROOM = 1 << 16  # elements that a buffer keeps while the code's addresses may still change
_REAL_DATA_SECONDS = 20.0


def reduce_source(driver: Driver) -> None:
    if not isinstance(driver.best, Kernel):
        case, job = kernel_of(driver.case), driver.job
        look = functools.partial(_front_end_only, case, job) if Stage.IR in job.goal.stages else None
        driver.read(Kernel.of(case), "Reducing the kernel", look)
    reduce_kernel(driver, driver.job.goal)


def _front_end_only(case: KernelCase, job: Job) -> Outcome:
    """The types are all that is new. How the unreduced kernel ends is known, and is the dearest thing to ask again."""
    if (replayed := job.replayed.get(case)) and replayed.failure and replayed.facts.types:
        return replayed
    request = Request(job.goal.wait(job.finding.timeout, 1), stop_after=StopPoint("frontend"), types=True)
    outcome = job.runner.run(case, request)
    return replace(outcome, failure=job.finding.failure) if outcome.passed and case == job.finding.case else outcome


def reduce_data(driver: Driver, least: int = 16) -> None:
    sighting = driver.job.finding.suspect.sighting
    driver.read(LaunchData(with_buffers(kernel_of(driver.case))), "Reducing the grid and the data")
    driver.run(data_passes(sighting.summaries if sighting else {}, least))


def replace_real_data(driver: Driver) -> None:
    """While it needs the user's tensors a bundle is of no use, so this may overrun the budget a little."""
    driver.overtime = time.monotonic() + _REAL_DATA_SECONDS
    reduce_data(driver, _ROOM)
    driver.overtime = 0.0


_STEPS: dict[Stage, DriverStep] = {
    Stage.SOURCE: reduce_source,
    Stage.DATA: reduce_data,
    Stage.REAL_DATA: replace_real_data,
}


def reduce_case(case: KernelCase, job: Job, neighbours: Neighbours, meanwhile: Callable[[Case], object]) -> Reduced:
    admit(case.source)
    stages = [_STEPS[stage] for stage in job.goal.stages if stage in _STEPS]
    checks: list[DriverStep] = []
    if job.goal.is_quick and job.workspace.has_time():
        for version in itertools.chain(*neighbours.sides()):  # they import Triton while the reduction runs
            neighbours.start(version)
    if job.goal.is_quick:
        checks = [Driver.verify_ahead, allow_for_flakiness, functools.partial(keep_legal, neighbours), keep_verified]
    driver = Driver(job, Plan(stages, checks, meanwhile=meanwhile), job.goal.starting_case(case))
    return replace(driver.drive(), rounds=driver.rounds[Kernel])
