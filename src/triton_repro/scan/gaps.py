"""Finds what a column could not see: tests that did not run to their end, and compiles with no answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from triton_repro.model.targets import device_for
from triton_repro.scan.column import Column
from triton_repro.scan.events import Compile, Stopped
from triton_repro.scan.recording import Progress, Recording
from triton_repro.scan.summary import COMMAND, GapKind
from triton_repro.system.protection.writes import describe_refusal

_ABOUT_A_GPU = re.compile(r"(?i)cuda|\bhip\b|rocm|xpu|gpu|nvidia|driver|nccl")


class Unseen(NamedTuple):
    """A gap, before it is compared with the first Triton's."""

    kind: GapKind
    name: str
    reason: str
    compile: Compile | None = None  # the one that gave no answer


def gaps_in(column: Column) -> Iterator[Unseen]:
    run = column.own_run
    yield from _stopped_tests(run)
    for test in run.tests_that_are(Progress.COLLECTED):
        yield Unseen("not-run", test, f"the command {run.describe_exit()} before it")
    if reason := _trouble_of_the_command(run):
        yield Unseen("command", COMMAND, reason)
    for each, outcome in column.unanswered():
        yield Unseen("not-tried", f"{each.kernel}({each.label})", str(outcome.unknown), each)
    if not device_for(run.target).is_known:
        reason = "this GPU is not known, so a kernel may need more shared memory or threads than it has"
        yield Unseen("not-tried", f"the limits of {run.target}", reason)


def _stopped_tests(run: Recording) -> Iterator[Unseen]:
    """Yield at most one gap for each test."""
    launching = {request.test for request in run.requests}
    catching = {request.test for request in run.requests if request.raised and request.guard == "catches"}

    def gap_of(stop: Stopped) -> Unseen | None:
        if stop.is_skip:
            return Unseen("skipped", stop.test, stop.reason)
        if stop.test in run.xfails and (stop.escaped or not _lacks_a_gpu(stop)):
            return None
        if stop.test in catching and not stop.escaped:  # it may be that error which the test reports
            return Unseen("died", stop.test, f"after it had caught an error of Triton's: {stop.reason}")
        if stop.test not in launching:
            return Unseen("died", stop.test, f"before any launch: {stop.reason}")
        if stop.is_last_check:
            return None
        return Unseen("died", stop.test, f"after a launch: {stop.reason}")

    for stops in run.stops.values():
        if gap := next(filter(None, map(gap_of, stops)), None):
            yield gap


def _lacks_a_gpu(stop: Stopped) -> bool:
    """Return whether the test's error may come from having no GPU, and not from what its xfail mark is for."""
    return not stop.ended_its_process and bool(_ABOUT_A_GPU.search(stop.reason))


def _trouble_of_the_command(run: Recording) -> str | None:
    for writes in run.writes:
        if writes.may_have_stopped_it:
            return f"it may have ended early without --allow-writes: {describe_refusal(writes)}"
    if run.run.exit_code != 0:  # the hook keeps failed tests from causing this
        return f"it {run.describe_exit_with_output()}"
    has_skips = any(stop.is_skip for stops in run.stops.values() for stop in stops)
    if not run.compiles and not has_skips:
        return "it asked for no compile"
    return None
