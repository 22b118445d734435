"""For a kernel that does not fit its GPU: where the space goes, and which Triton needs less."""

import math
from collections.abc import Sequence
from dataclasses import replace

from triton_repro.explain.contrast import buffers_in, compare_sides, find_contrast
from triton_repro.model.case import Case
from triton_repro.model.conclusion import Conclusion
from triton_repro.model.dtypes import element_bytes
from triton_repro.model.outcome import Resources
from triton_repro.oracle.goals.resources import describe_need
from triton_repro.oracle.job import Job
from triton_repro.runners.runner import PLAIN, Request, Runner, StopPoint
from triton_repro.toolchains.releases import release_order

_BUFFERS_NAMED = 6


def prepare(job: Job) -> Job:
    """Add a note on the kernel's buffers."""
    return job.with_remarks(notes=_describe_space(job, job.finding.case, "the"))


def with_contrast(job: Job) -> Job:
    """Add a Triton with which the kernel fits, if there is one."""
    with job.context.deadline.if_there_is_time():
        return replace(job, contrast=_baseline_that_fits(job) or find_contrast(job))
    return job


def conclude(job: Job, chain: Sequence[Case]) -> Conclusion:
    """Compare the reduced kernel, which is the last of `chain`, with the original and with the other Triton."""
    original = chain[0]
    best = chain[-1]
    summary = [describe_need("The unreduced kernel", job.finding.failure.particulars, original.target)]
    sides = Conclusion(best, original)
    with job.context.deadline.if_there_is_time():
        summary += _describe_space(job, best, "the reduced kernel's")
        if job.contrast:
            sides = compare_sides(best, original, job.runner, job.contrast)
            there = job.contrast.run(best, Request(stop_after=job.goal.stop_after)).facts.resources
            if there and not there.excess(best.target):
                summary.append(f"With {sides.control} the reduced kernel fits{_use_of(there, job)}.")
    return replace(sides, summary=[*summary, *sides.summary], advice=_advice(job.runner, job.contrast))


def _use_of(resources: Resources, job: Job) -> str:
    """Say how much a kernel uses of the resource that the job's kernel lacks."""
    match dict(job.finding.failure.particulars).get("resource"):
        case "shared memory":
            return f", in {resources.shared or 0:,} bytes of shared memory"
        case "tensor memory":
            return f", in {resources.tmem_size or 0:,} columns of tensor memory"
    return ""


def _baseline_that_fits(job: Job) -> Runner | None:
    context = job.context
    toolchain = context.tritons.baseline()
    if toolchain is None:
        return None
    baseline = context.runners.like(job.runner, toolchain)
    if job.goal.observe(baseline, job.finding.case, PLAIN).passed:
        return baseline
    context.listener.say("It does not fit with the baseline either, or does not compile there.")
    return None


def _advice(runner: Runner, contrast: Runner | None) -> str:
    if contrast is None:
        return "choose a config that fits. No release that was tried fits this one, so it does not look like a bug."
    here = runner.triton.version
    there = contrast.triton.version
    if release_order(there) > release_order(here):
        return f"upgrade to Triton {there}, where the kernel fits, or choose a config that fits."
    return f"it fits with Triton {there}, so find what changed with `repro bisect {there}..{here}`."


def _describe_space(job: Job, case: Case, whose: str) -> list[str]:
    """Name the largest buffers. They need not add up: some share their place, and layout conversions take space too."""
    if dict(job.finding.failure.particulars).get("resource") != "shared memory":
        return []
    outcome = job.runner.run(case, Request(stop_after=StopPoint("ttgir"), measure=["ttgir"]))
    shapes = buffers_in(str(outcome.facts.measures.get("ttgir")))
    if not shapes:
        return [f"None of {whose} shared memory is in a buffer: it is scratch space, as for converting a layout."]
    largest = sorted(((_bytes(shape), shape) for shape in shapes), reverse=True)[:_BUFFERS_NAMED]
    named = ", ".join(f"`{shape}` ({size:,} bytes)" for size, shape in largest)
    return [f"Of {whose} buffers, the largest are {named}."]


def _bytes(shape: str) -> int:
    *extents, element = shape.split("x")
    return math.prod(map(int, extents)) * element_bytes(element)
