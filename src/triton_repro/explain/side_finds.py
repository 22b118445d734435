"""Other crashes that turned up on the way. Each is compiled once more, as its script, before we speak of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.failure import Failure
from triton_repro.oracle.goals import goal_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle, Purpose
from triton_repro.runners.runner import Request
from triton_repro.runners.workspace import render_script

_MOST = 3
_WAIT = 8.0


@dataclass(frozen=True)
class SideFind:
    failure: Failure
    script: str
    reduced: bool  # otherwise it is a step of the reduction, and holds source that the result does not


def confirm_side_finds(of_reduced: Iterable[tuple[Case, Failure]], job: Job) -> Iterator[SideFind]:
    finding = job.finding
    seen, oracle = {finding.failure.family}, Oracle(job.runner, job.goal, Purpose.REPORT, request=Request(_WAIT))
    for reduced, finds in ((True, of_reduced), (False, job.other_failures.values())):
        for case, failure in finds:
            # A release that crashes for a GPU that it predates has no bug.
            is_a_find = (
                isinstance(case, KernelCase) and case.target == finding.case.target and goal_of(failure).is_a_find
            )
            if not is_a_find or failure.family in seen or len(seen) > _MOST:
                continue
            again = oracle.answer(case, job.workspace.check_the_clock).outcome.failure
            if again and again.family == failure.family:
                seen.add(failure.family)
                heading = f"Fails on Triton {finding.triton.version} for {case.target}.\n\n{goal_of(again).headline}"
                yield SideFind(again, render_script(case, heading), reduced)
