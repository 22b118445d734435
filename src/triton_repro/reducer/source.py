"""The plan that reduces a kernel's source."""

import functools
import itertools
from dataclasses import replace

from packaging.version import Version

from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.reducer.plan import Plan, Reduced
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.schedule import reduce_kernel
from triton_repro.reducer.search import Rules, Search
from triton_repro.runners.runner import Request, StopPoint
from triton_repro.system.tasks import Task, in_parallel


def source_plan(job: Job, goal: Goal | None = None) -> Plan:
    """Plan to reduce the job's kernel. `goal` tests the candidates, if the job's own is not enough."""
    return Plan([job.finding.case], [reduce_source], Rules(goal or job.goal), has_controls=job.kind.is_quick)


def start_controls(job: Job) -> None:
    """Start the releases that the controls will ask, on all cores but one."""
    neighbours = Neighbours(job)

    def start(version: Version) -> None:
        if runner := neighbours.start(version):
            runner.wait_until_started()

    if job.runner.jobs > 1 and job.context.deadline.has_time():
        versions = list(itertools.chain(*neighbours.sides()))
        starting = Task(lambda: list(in_parallel(start, versions, job.runner.jobs - 1)))
        job.context.cleanup.callback(starting.cancel)


def source_rounds(reduced: Reduced) -> int:
    """Return the longest chain of probes of the source in which each had to wait for the one before."""
    return reduced.rounds.get(Kernel, 0)


def reduce_source(search: Search) -> None:
    """Run the source passes on the best case of the search."""
    read_kernel(search)
    reduce_kernel(search, search.job.kind.keep, search.job.finding.failure)


def read_kernel(search: Search) -> Kernel:
    """Return the best case of the search as a kernel with its types."""
    job = search.job
    if not isinstance(search.best, Kernel):
        case = kernel_of(search.case)
        look = functools.partial(_learn_types, case, job) if job.kind.shows_in_ir else None
        search.read(Kernel.of(case), "Reducing the kernel", look)
    kernel: Kernel = search.best
    return kernel


def _learn_types(case: KernelCase, job: Job) -> Outcome:
    """Run only the front end. How the unreduced kernel ends is known, and is the costliest thing to ask again."""
    replayed = job.replayed.get(case)
    if replayed and replayed.failure and replayed.facts.types:
        return replayed
    outcome = job.runner.run(case, Request(job.wait(1), stop_after=StopPoint("frontend"), types=True))
    if outcome.passed and case == job.finding.case:
        return replace(outcome, failure=job.finding.failure)
    return outcome
