"""Holds a kernel that has some property against a second Triton, under which it lacks that property."""

import collections
import contextlib
import functools
import re
from dataclasses import replace

from packaging.version import Version

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.conclusion import Conclusion
from triton_repro.model.errors import BrokenToolchain
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.runners.difference import PassOutput, first_difference, pass_outputs
from triton_repro.runners.runner import Request, Runner
from triton_repro.system.tasks import check_cancelled, in_parallel

_OPERATION = re.compile(r"(?m)^[ \t]*(?:%[^=\n]*= )?\"?(?:\w+\.)+(\w+)")
_LAYOUT = re.compile(r"#(?:ttg|triton_gpu)\.(\w*(?:mma|mfma))\b")
_BUFFER = re.compile(r"(?m)local_alloc\b(?:(?!local_alloc).)*memdesc<((?:\d+x)+\w+)")


def find_contrast(job: Job) -> Runner | None:
    """Find the cached release on either side, the older first, under which the job's kernel lacks the problem."""
    case = job.finding.case
    if not isinstance(case, KernelCase):
        return None
    request = Request(stop_after=job.goal.stop_after)
    for release in reversed(NearbyReleases(job.runner, job.context).nearest()):
        with contextlib.suppress(BrokenToolchain):
            other = runner_under(release, job.runner, job.context)
            known = job.on_releases.get(Version(release.value), {}).get(case)
            if (known or job.goal.observe(other, case, request)).passed:
                return other
    return None


def compare_sides(case: Case, original: Case, runner: Runner, contrast: Runner) -> Conclusion:
    """Find the first pass after which the two Tritons have made something else of the reduced kernel."""
    there = f"Triton {contrast.triton.version}"
    here = f"Triton {runner.triton.version}"
    # Reading the IR of a large kernel takes seconds, and the budget can cut short only the wait for a task.
    theirs, ours = in_parallel(functools.partial(_contents_by_pass, case), [contrast, runner], at_once=2)
    found = first_difference(theirs, ours, names=(there, here))
    if found is None:
        return Conclusion(case, original, there, summary=[f"{there} and {here} make the same operations of it."])
    where = f"pass {found.pass_name} (stage {found.stage})" if found.pass_name else f"stage {found.stage}"
    sentence = f"The operations that {there} and {here} make of the reduced kernel first differ after {where}."
    return Conclusion(case, original, there, files={"first-difference.diff": found.diff}, summary=[sentence])


def buffers_in(ttgir: str) -> list[str]:
    """List the buffers in shared memory, such as `4x64x128xf16`."""
    return _BUFFER.findall(ttgir)


def _contents_by_pass(case: Case, runner: Runner) -> list[PassOutput]:
    contents = functools.cache(_contents)  # most passes change nothing
    return [replace(step, text=contents(step.text)) for step in pass_outputs(case, runner)]


def _contents(text: str | None) -> str | None:
    """Count the operations, buffers and layouts of some IR. Releases print IR differently, so texts do not compare."""
    check_cancelled()
    if text is None:
        return None
    parts = [name for name in _OPERATION.findall(text) if name != "constant"]
    parts += [f"buffer {shape}" for shape in buffers_in(text)]
    parts += [f"layout {name}" for name in set(_LAYOUT.findall(text))]
    return "".join(f"{count} {part}\n" for part, count in sorted(collections.Counter(parts).items()))
