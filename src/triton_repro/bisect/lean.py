"""Starts a bisect of commits on lean builds, and falls back to full ones if the ends need that.

A crash may need the optimiser, and a kernel may need the profiler.
"""

from __future__ import annotations

from collections.abc import Callable

from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.ends import ask_bad_end
from triton_repro.bisect.history import End, Ends, History
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import FullBuilds
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.oracle.survey import Question
from triton_repro.toolchains.build_errors import BuildError, Unbuilt

FindQuestion = Callable[[History], Question]  # it may open an end: to run the user's program, or as a baseline

_PROFILER = "triton.profiler"


def start_on_commits(history: CommitHistory, ends: Ends, find_question: FindQuestion, *, runs_on_ends: bool) -> Tester:
    """Return a tester whose builds show the failure, if any do.

    With `runs_on_ends`, a failure to find the question may be the fault of an end's build.
    """

    def find_with(history: CommitHistory) -> tuple[CommitHistory, Question]:
        if runs_on_ends:
            return _find_on_ends(history, ends, find_question)
        return history, find_question(history)

    history, question = find_with(history.planned(ends))
    tester = Tester(history, question)
    if not history.options.lean:
        return tester
    ask_bad_end(tester, ends)
    bad = ends.bad.point
    if tester.verdicts[bad] is Verdict.SAME or bad in tester.logbook.stopped_builds:
        return tester
    why = FullBuilds(ends.bad.name, was_built=bad not in tester.build_errors)
    history, question = find_with(history.with_full_builds(why))  # a baseline must come from the same kind of build
    return Tester(history, question, tester.logbook)


def _find_on_ends(history: CommitHistory, ends: Ends, find_question: FindQuestion) -> tuple[CommitHistory, Question]:
    """Find the question, with full builds if lean ones give none. Return also the history that gave it."""
    is_lean = history.options.lean
    try:
        return history, find_question(history)
    except Unbuilt as unbuilt:
        failed = ends.good if unbuilt.name == history.label(ends.good.point) else ends.bad
        if not is_lean:
            raise _refusal(history, ends, failed, unbuilt.error) from None
        why = FullBuilds(failed.name, was_built=False)
    except ReproError as error:
        could_be_the_build = isinstance(error, NoFailure) or _PROFILER in error.quoted
        if not (is_lean and could_be_the_build):
            raise
        why = FullBuilds(ends.bad.name, was_built=True)
    return _find_on_ends(history.with_full_builds(why), ends, find_question)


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
