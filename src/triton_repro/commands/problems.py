"""What each kind of problem needs beyond the usual: before its reduction, during it and after it.

model/kinds.py has its identity and words, and oracle/goals/table.py how it is looked for.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from triton_repro.explain import limits, when
from triton_repro.gpu.plan import launch_plan
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE
from triton_repro.oracle.goals.contrast import OnlyHere
from triton_repro.oracle.job import Job
from triton_repro.reducer.hangs import hang_plan
from triton_repro.reducer.plan import Plan
from triton_repro.reducer.source import source_plan


@dataclass(frozen=True)
class Handler:
    prepare: Callable[[Job], Job] = lambda job: job  # learns what else is needed, once the problem is confirmed
    plan: Callable[[Job], Plan] = source_plan
    before_reducing: Callable[[Job], Job] = lambda job: job  # learns what only the reduction needs


def _limit_plan(job: Job) -> Plan:
    plan = source_plan(job, OnlyHere(job.goal.failure, job.goal, job.contrast))
    return replace(plan, conclude=lambda reduced: limits.conclude(reduced.job, reduced.chain))


def _condition_plan(job: Job) -> Plan:
    plan = source_plan(job, when.candidate_goal(job))
    return replace(plan, conclude=lambda reduced: when.conclude(reduced.job, reduced.chain))


_AT_LAUNCH = Handler(plan=launch_plan)
_IN_A_COMPILE: Mapping[Kind, Handler] = {
    Kind.HANG: Handler(plan=hang_plan),
    Kind.RESOURCES: Handler(limits.prepare, _limit_plan, limits.with_contrast),
    Kind.CONDITION: Handler(when.prepare, _condition_plan),
}


def handler_of(failure: Failure) -> Handler:
    """Look a failure up. A crash needs nothing of its own."""
    if failure.stage == STAGE:
        return _AT_LAUNCH
    return _IN_A_COMPILE.get(failure.kind, Handler())


def prepared(job: Job) -> Job:
    """Add to a confirmed job what its kind of problem needs."""
    return handler_of(job.finding.failure).prepare(job)
