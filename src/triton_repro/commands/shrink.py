"""`repro shrink`: find the failure, and hand it to the stages that follow."""

import importlib
import os
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path

from packaging.version import Version

from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.output import check_output
from triton_repro.commands.parts import Audience, ShrinkResult
from triton_repro.commands.program import CaptureOptions
from triton_repro.inputs.source import BundleFile, Input, InputLike, as_input
from triton_repro.model.errors import Inconclusive, NoFailure, OutOfTime, ReproError
from triton_repro.model.finding import Finding
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.system.network import is_offline
from triton_repro.system.tasks import in_parallel


def shrink(  # noqa: PLR0913 - docs/reference.md shows these arguments
    source: InputLike,
    output: str | os.PathLike[str] = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    budget: float | None = None,
    include_original: bool = False,
    anonymize: bool = False,
    explain: bool = True,
    fetch_newest: bool | None = False,
    on_failure: Callable[[Finding], None] = lambda _: None,
    audience: Audience | None = None,
) -> ShrinkResult:
    """Reduce the failure in `source` and write a bundle.

    `on_failure` hears of the failure as soon as it is known, and `audience` of the later parts.
    With `fetch_newest=None`, the newest release is tried unless we are offline or the kernel is to blame.
    """
    source = as_input(source)
    path = Path(output)
    previous = PreviousBundle.read(source.path) if isinstance(source, BundleFile) else None
    check_output(path)  # before the work, so that none is lost
    with open_context(settings, listener, budget) as context:
        try:
            job = _open_job_in_time(source, context)
        except NoFailure:
            name_idle_flags(context, source)
            raise
        on_failure(job.finding)
        context.deadline.end_stage("confirm")
        can_try_releases = explain and job.kind.is_explained_by_variations and job.runner.uses_triton
        if fetch_newest is None:
            fetch_newest = not (is_offline() or job.finding.failure.blames_kernel)
        elif fetch_newest and not can_try_releases:
            context.listener.say(no_effect("fetch-newest"))
        from triton_repro.commands.shrink_job import ShrinkOptions, shrink_job  # `_prepare` has loaded it

        options = ShrinkOptions(include_original, anonymize, explain, fetch_newest and can_try_releases)
        result = shrink_job(job, path, options, previous, audience=audience)
        name_idle_flags(context, source, job.finding.case, job.finding.failure)
    return result


def _open_job_in_time(source: Input, context: Context) -> Job:
    """Find the problem, unless the budget ends first. A search that was cut short must not pass for a whole one."""
    deadline = context.deadline
    try:
        with deadline.enforced():
            job = open_job(source, context, CaptureOptions(prewarm=lambda runner: _prepare(runner, context)))
    except (OutOfTime, CancelledError, ReproError):
        if not deadline.is_over:
            raise
    else:
        if not deadline.is_over:
            return job
    raise Inconclusive(
        "Cannot tell whether the input fails: --budget ended before a failure was found and confirmed.\n"
        "Give a larger --budget, or none. With --budget 0, a failure is found and written, but not reduced."
    )


def _prepare(runner: Runner, context: Context) -> None:
    """Load the later stages, and start the servers that they need first, on the cores that the program leaves idle."""
    if runner.jobs == 1:
        return
    runner.wait_until_started()
    importlib.import_module("triton_repro.commands.shrink_job")
    nearby = NearbyReleases(runner, context)
    newer, older = nearby.sides()
    releases = [*newer[::-1], *older]

    def start(version: Version | None) -> None:
        started = nearby.start(version) if version else context.runners.fresh(runner)
        if started:
            started.wait_until_started()

    list(in_parallel(start, [None, *(releases if runner.has_cores_to_spare else releases[:1])], runner.jobs - 1))
