"""Starts a bisect of commits on lean builds, and falls back to full ones if the ends need that.

A crash may need the optimiser, and a kernel may need the profiler. A lean build that fails is not handled here:
its recipe drops the tricks that may be the cause.
"""

from __future__ import annotations

from collections.abc import Callable

from triton_repro.bisect.checked import Found
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.ends import NeedsFullBuilds
from triton_repro.bisect.history import End, Ends, History
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import FullBuilds
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind
from triton_repro.toolchains.build_errors import BuildError, Unbuilt

Start = Callable[[History], Tester]  # it may open an end: to run the user's program, or as a baseline

_PROFILER = "triton.profiler"


def search_with_fallback(
    history: CommitHistory, ends: Ends, start: Start, search: Callable[[Tester], Found], *, runs_on_ends: bool
) -> Found:
    """Search with lean builds, and again with full ones if an end or a wheel shows that lean ones will not do.

    With `runs_on_ends`, a failure to find the question may be the fault of an end's build.
    """

    def start_with(history: CommitHistory) -> tuple[CommitHistory, Tester]:
        return _start_on_ends(history, ends, start) if runs_on_ends else (history, start(history))

    history, tester = start_with(history.planned(ends))
    failure = tester.question.failure
    if failure and failure.kind is Kind.HANG and history.is_lean and not history.options.needs.speed:
        history, tester = start_with(history.with_optimised_builds())  # an unoptimised one may only be slow
    try:
        return search(tester)
    except NeedsFullBuilds as needed:
        why = needed.why
    _, tester = start_with(history.with_full_builds(why))  # a baseline must come from the same kind of build
    return search(tester)


def _start_on_ends(history: CommitHistory, ends: Ends, start: Start) -> tuple[CommitHistory, Tester]:
    """Find the question, with full builds if lean ones give none. Return also the history that gave it."""
    try:
        return history, start(history)
    except Unbuilt as unbuilt:
        failed = ends.good if unbuilt.name == history.label(ends.good.point) else ends.bad
        raise _refusal(history, ends, failed, unbuilt.error) from None
    except ReproError as error:
        could_be_the_build = isinstance(error, NoFailure) or _PROFILER in error.quoted
        if not (history.is_lean and could_be_the_build) or ends.bad.point in history.wheels:
            raise
    return _start_on_ends(history.with_full_builds(FullBuilds(ends.bad.name)), ends, start)


def _refusal(history: CommitHistory, ends: Ends, failed: End, error: BuildError) -> Inconclusive:
    """Build the other end too, to tell the commit's fault from the machine's."""
    other = ends.bad if failed == ends.good else ends.good
    errors = {failed: error}
    try:
        with history.open_toolchain(other.point):
            pass
    except Unbuilt as also:
        errors[other] = also.error
    return history.refusal(errors)
