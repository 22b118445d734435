"""The plan that reduces a compile that hangs, without waiting out a timeout for each candidate.

Most such compiles are slow in a way that grows with the size of their tensors. So the original is timed at ever larger
sizes, until the growth of that time is enough to explain the hang. The candidates are then compiled at those sizes.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import Case, kernel_of
from triton_repro.oracle.goals.hang import SlowWhenSmaller, StillSlow, Timing, time_the_slow_place
from triton_repro.oracle.job import Job
from triton_repro.reducer.plan import Plan
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.passes.settings import resized, sizes_and_floor
from triton_repro.reducer.python.types import Constant
from triton_repro.reducer.search import Search
from triton_repro.reducer.source import read_kernel, reduce_source, source_plan
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task

_MEASURABLE_SECONDS = 0.3  # far more than a pass takes on a small kernel, and than the clock's tick
_SHARE_TO_KEEP = 0.5  # of the original's time; CPU time varies too much from run to run to ask for more
_STUCK_SHARE_OF_TIMEOUT = 1 / 100

Scale = Callable[[Case], Case]


def hang_plan(job: Job) -> Plan:
    """Plan to reduce the job's kernel, which hangs in the compiler."""
    return replace(source_plan(job, StillSlow(job.goal.failure)), phases=[_scale_the_probes_down, reduce_source])


def _scale_the_probes_down(search: Search) -> None:
    """Have the search test its candidates at smaller sizes, if the original is slow at those too."""
    job = search.job
    if job.goal.failure.slowest is None:
        return
    kernel = read_kernel(search)
    scales = list(_scales(kernel))
    goal = None
    previous = None
    for step, scale in enumerate(scales):
        timed = Task(time_the_slow_place, job.goal.failure, job.runner, scale(kernel.case), Request(job.wait(1)))
        timing = timed.result(search.tick)
        if timing.inside >= _MEASURABLE_SECONDS:
            seconds = _seconds_to_ask_for(timing, job, is_smallest=step == 0)
            goal = SlowWhenSmaller(job.goal.failure, scale, timing.before, seconds)
            if previous and _grown(seconds, timing.inside / previous, len(scales) - step) >= job.min_hang_seconds:
                break
        if timing.outcome.facts.timed_out:
            break
        previous = timing.inside
    if goal:
        search.rules = replace(search.rules, goal=goal)
        search.oracle = search.new_oracle()


def _seconds_to_ask_for(timing: Timing, job: Job, *, is_smallest: bool) -> float:
    """Return how long a candidate must stay in the slow place, at sizes at which the original had this timing."""
    if not timing.outcome.facts.timed_out:
        return _SHARE_TO_KEEP * timing.inside
    if is_smallest:  # its size does not matter, as in a loop that never ends
        return min(timing.inside, max(_MEASURABLE_SECONDS, _STUCK_SHARE_OF_TIMEOUT * job.finding.timeout))
    return timing.inside  # which is itself only a share of its time


def _grown(seconds: float, growth: float, doublings: int) -> float:
    """Return the time at the true sizes, if each doubling of them multiplies it by `growth`."""
    return seconds * growth**doublings


def _scales(kernel: Kernel) -> Iterator[Scale]:
    """Yield functions that divide the sizes of a kernel: first as far as they go, and last by two."""
    sizes, floor = sizes_and_floor(kernel)
    sizes += [count for count in _unroll_counts(kernel) if count > floor]
    for power in range(math.ceil(math.log2(max(sizes, default=floor) / floor)), 0, -1):
        yield functools.partial(_with_sizes, {size: max(floor, size >> power) for size in sizes})


def _unroll_counts(kernel: Kernel) -> Iterator[int]:
    for call in kernel.calls():
        if called_name(call) == "static_range":
            bounds = (kernel.types.get(argument) for argument in call.args[:2])
            yield from (int(bound.text) for bound in bounds if isinstance(bound, Constant) and bound.text.isdigit())


def _with_sizes(sizes: dict[int, int], case: Case) -> Case:
    kernel = Kernel.of(kernel_of(case))
    smaller = kernel.apply([resized(kernel, sizes)])
    return smaller.case if smaller else case
