"""For `--when`: the Triton that the condition is held against, and what the reduced kernel measures there."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.explain.contrast import compare_sides, find_contrast
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.conclusion import Conclusion
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.condition import Baseline, ConditionHolds, expression_of
from triton_repro.oracle.goals.condition_script import SHOWN
from triton_repro.oracle.goals.contrast import OnlyHere
from triton_repro.oracle.job import Job
from triton_repro.runners.runner import PLAIN, Runner

_EMPTY_KERNEL = "import triton\n\n\n@triton.jit\ndef empty():\n    pass\n"
_HOLDS_FOR_NOTHING = (
    "The condition holds for an empty kernel too, so the reduced kernel may not show your problem. "
    "Add to --when what it must keep, or compare with a --baseline."
)


def prepare(job: Job) -> Job:
    """Add the Triton to compare with, and a warning if the condition says nothing about the kernel."""
    failure = job.finding.failure
    base_names = expression_of(failure).base_names
    toolchain = job.context.tritons.baseline(dict(failure.particulars).get("baseline"), is_needed=bool(base_names))
    named = job.context.runners.like(job.runner, toolchain, warm=True) if toolchain else None
    if not base_names:
        job = replace(job, contrast=_where_it_does_not_hold(job, named))
    elif named:
        job = replace(job, goal=ConditionHolds(failure, Baseline(lambda _: named, base_names)), contrast=named)
    return job.with_remarks(caveats=[_HOLDS_FOR_NOTHING]) if _holds_for_an_empty_kernel(job) else job


def candidate_goal(job: Job) -> Goal:
    """Return the goal that tests candidates. A condition that reads the baseline states the contrast itself."""
    reads_baseline = bool(expression_of(job.goal.failure).base_names)
    return OnlyHere(job.goal.failure, job.goal, None if reads_baseline else job.contrast)


def conclude(job: Job, chain: Sequence[Case]) -> Conclusion:
    """Compare the reduced kernel, which is the last of `chain`, on the two Tritons."""
    original = chain[0]
    best = chain[-1]
    if job.contrast:
        with job.context.deadline.if_there_is_time():
            return _compare(job, job.contrast, best, original)
    return Conclusion(best, original)


def _compare(job: Job, contrast: Runner, best: Case, original: Case) -> Conclusion:
    sides = compare_sides(best, original, job.runner, contrast)
    expression = expression_of(job.goal.failure)
    summary = []
    if expression.base_names:
        summary.append(f"`base` is {sides.control}.")
    elif values := job.goal.observe(contrast, best, PLAIN).facts.measures:
        there = [f"`{term}` is {repr(term.evaluate(values))[:SHOWN]}" for term in expression.terms()]
        summary.append(f"For the reduced kernel with {sides.control}, {', and '.join(there)}.")
    return replace(sides, summary=[*summary, *sides.summary])


def _where_it_does_not_hold(job: Job, baseline: Runner | None) -> Runner | None:
    if baseline:
        if job.goal.observe(baseline, job.finding.case, PLAIN).passed:
            return baseline
        job.context.listener.say("The condition holds with the baseline too, or the kernel does not compile there.")
    return find_contrast(job)


def _holds_for_an_empty_kernel(job: Job) -> bool:
    case = job.finding.case
    if not isinstance(case, KernelCase):
        return False
    empty = replace(case, source=_EMPTY_KERNEL, kernel="empty", arguments=())
    return candidate_goal(job).observe(job.runner, empty, PLAIN).failure is not None
