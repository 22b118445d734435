"""Adds to a bisect that ends with a range of commits: a link to them, and the likely ones."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.bisect.likely import Ranker
from triton_repro.bisect.likely_changes import read_changes
from triton_repro.bisect.likely_lit import NewTest
from triton_repro.bisect.tester import Tester
from triton_repro.commands.context import open_context
from triton_repro.inputs.capture.ir import open_ir
from triton_repro.inputs.read.excerpts import excerpts_in
from triton_repro.model.bisect import Bisected, BisectResult, ContentsMissing, LitTestsRun, Note
from triton_repro.model.errors import OutOfTime, ReproError
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.identity import CRASH_KINDS
from triton_repro.model.kinds import compare
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import ELSEWHERE
from triton_repro.runners.context import Context
from triton_repro.system.deadline import Deadline
from triton_repro.system.network import is_offline
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import TritonRef

MOST_TESTS = 30
TEST_SECONDS = 30  # for all of them
_SECONDS_FOR_A_CHUNK = 5
_ALL_FAILURES = 2  # any --pick but 1 runs a lit test on past its first failure

FailuresOf = Callable[[NewTest], Sequence[Failure]]  # it raises OutOfTime when the budget is spent


@dataclass(frozen=True)
class Tried:
    count: int
    failing: Sequence[NewTest]  # in the way that was looked for


def with_likely(bisected: Bisected, tester: Tester, context: Context) -> Bisected:
    """Return the result with its link and its likely commits, if it is a range of commits."""
    result = bisected.result
    repository = tester.history.repository
    if repository is None or result.culprit or len(result.candidates) < 2:
        return bisected
    bisected = replace(bisected, result=replace(result, url=_link(repository, result)))
    failure = tester.question.failure
    if failure is None:
        return bisected

    context.listener.working("Looking for the likely commits")
    ranker = Ranker(repository, failure, tester.question.case.target, result.fixed, may_fetch=not is_offline())
    ranking = ranker.rank(read_changes(repository, result.candidates))
    notes: list[Note] = []
    a_test_can_show_it = result.fixed and failure.pass_name and failure.kind in CRASH_KINDS
    if a_test_can_show_it and (point := _failing_point(tester, result.parent)):
        tests, ranking = ranker.new_tests(ranking)
        if tests:
            triton = tester.history.wheels[point] if point in tester.wheels_used else tester.history.triton_at(point)
            tried = _try_on(triton, tests, failure, context)
            ranking = ranking.with_failing(tried.failing)
            notes.append(LitTestsRun(point, len(tests), tried.count, MOST_TESTS, TEST_SECONDS))
    if ranking.lacks_contents:
        notes.append(ContentsMissing())
    return replace(bisected, ranked=ranking.likely(), notes=[*bisected.notes, *notes])


def _link(repository: Repository, result: BisectResult) -> str | None:
    """Return GitHub's page that lists the commits of the range."""
    project = repository.github_project()
    before = result.parent or repository.earlier(result.candidates[0], 1)
    if not project or not before:
        return None
    return f"https://github.com/{project}/compare/{before[:12]}...{result.candidates[-1][:12]}"


def _failing_point(tester: Tester, parent: str | None) -> str | None:
    """Return a point that was seen to fail, and whose Triton is on this machine. A hint is worth no build.

    The parent of the range is best, since the syntax of IR changes. If it was not tested, an end has to do.
    """
    history = tester.history
    if history.machines.workers.remote:
        return None
    failing = [point for point, verdict in tester.verdicts.items() if verdict is Verdict.SAME]
    latest_first = failing[::-1]
    for point in sorted(latest_first, key=lambda point: point != parent):
        if point in tester.wheels_used or history.cached_on([point]):
            return point
    return None


def _try_on(triton: TritonRef, tests: Sequence[NewTest], wanted: Failure, context: Context) -> Tried:
    context.listener.working("Running the new lit tests of the commits")
    with triton.open(find_interpreter(context.settings.python), context.listener) as opened:
        if opened.toolchain is None:
            return Tried(0, ())
        with open_lit_runner(opened.toolchain, context.settings, TEST_SECONDS) as failures_of:
            return try_tests(tests, wanted, failures_of)


def try_tests(tests: Sequence[NewTest], wanted: Failure, failures_of: FailuresOf) -> Tried:
    """Try the first tests, as far as the budget goes."""
    count = 0
    failing = []
    with contextlib.suppress(OutOfTime):
        for test in tests[:MOST_TESTS]:
            if any(_is_alike(wanted, seen) for seen in failures_of(test)):
                failing.append(test)
            count += 1
    return Tried(count, failing)


def _is_alike(wanted: Failure, seen: Failure) -> bool:
    """Compare a kernel's failure with a lit test's. That runs its passes outside any stage."""
    return seen.pass_name == wanted.pass_name and compare(wanted, replace(seen, stage=wanted.stage)) is Verdict.SAME


class _Timekeeper(Listener):
    """Shows the user nothing of a test, and ends it between two of its parts once the time is spent."""

    def __init__(self, seconds: float | None) -> None:
        self.deadline = Deadline(seconds)

    def working(self, activity: str, detail: str = "") -> None:
        self.deadline.check()


@contextlib.contextmanager
def open_lit_runner(toolchain: Toolchain, users: Settings, seconds: float | None) -> Iterator[FailuresOf]:
    """Yield a function that runs a lit test as `repro dump` would, on warm servers that all tests share.

    The tests are a stranger's text. So --trust, which the user gave for their own input, does not reach them.
    """
    settings = Settings(jobs=users.jobs, memory=users.memory, timeout=_SECONDS_FOR_A_CHUNK, pick=_ALL_FAILURES)
    timekeeper = _Timekeeper(seconds)

    def failures_of(test: NewTest) -> list[Failure]:
        timekeeper.deadline.check()
        try:
            runner, suspects = open_ir(excerpts_in(test.text, test.path), context, toolchain)
        except ReproError:  # it passes, or cannot be run, or needs trust
            return []
        oracle = Oracle(runner, None, ELSEWHERE)  # this one names passes and frames
        outcomes = [oracle.answer(suspect.case, timekeeper.deadline.check).outcome for suspect in suspects]
        return [outcome.failure for outcome in outcomes if outcome.failure]

    with open_context(settings, timekeeper) as context:
        yield failures_of
