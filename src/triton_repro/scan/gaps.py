"""Finds what a column could not see: tests that did not run as on a GPU, and compiles with no answer."""

import collections
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from triton_repro.model.targets import device_for
from triton_repro.scan.column import Column
from triton_repro.scan.events import NO_TEST, Branched, Compile, Place, Shortfall, Stopped
from triton_repro.scan.hits import has_only_refused_configs
from triton_repro.scan.recording import Halt, Progress, Recording
from triton_repro.scan.summary import COMMAND, GapKind
from triton_repro.scan.wording import count
from triton_repro.system.protection.writes import describe_refusal
from triton_repro.worker.shared.origins import is_installed

_ABOUT_A_GPU = re.compile(r"(?i)cuda|\bhip\b|rocm|xpu|gpu|nvidia|driver|nccl")
_TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(r'(?m)^  File "([^"<\n]+)", line (\d{1,9})')
_TRACEBACK_LIMIT = 3000
_SHORTFALLS = {
    "no-kernel": "it may launch more on a GPU, since torch's operator {} cannot run without one",
    "padding": "it may launch other kernels on a GPU, where torch.compile decides by timing whether to pad a large {}",
}


class Unseen(NamedTuple):
    """A gap, before it is compared with the first Triton's."""

    kind: GapKind
    name: str
    reason: str
    place: Place | None = None
    compile: Compile | None = None  # the one that gave no answer
    tests: Sequence[str] = ()  # that need what gave no answer


def gaps_in(column: Column) -> Iterator[Unseen]:
    run = column.own_run
    stopped = list(_stopped_tests(run))
    yield from stopped
    yield from _doubts(run, stopped)
    yield from _unfinished_run(run)
    yield from _compiles_with_no_answer(column)
    yield from _tuners_cut_too_short(column)
    if column.first and not column.is_stopped:
        yield from _lost_since(column.first, run)
    if not device_for(run.target).is_known:
        reason = "this GPU is not known, so a kernel may need more shared memory or threads than it has"
        yield Unseen("not-tried", f"the limits of {run.target}", reason)


def _stopped_tests(run: Recording) -> Iterator[Unseen]:
    """Yield at most one gap for each test."""
    launching = {request.test for request in run.requests}
    catching = {request.test for request in run.requests if request.raised and request.guard == "catches"}

    def gap_of(stop: Stopped) -> Unseen | None:
        place = stop.place or run.places.get(stop.test)
        if stop.is_skip:
            return Unseen("skipped", stop.test, stop.reason, place)
        if stop.test in run.xfails:
            is_as_on_a_gpu = stop.escaped or (stop.is_last_check and not _ABOUT_A_GPU.search(stop.reason))
            return None if is_as_on_a_gpu else Unseen("skipped", stop.test, f"xfail: {stop.reason}", place)
        if stop.test in catching and not stop.escaped:  # it may be that error which the test reports
            return Unseen("died", stop.test, f"after it had caught an error of Triton's: {stop.reason}", place)
        if stop.test not in launching:
            return Unseen("died", stop.test, f"before any launch: {stop.reason}", place)
        if stop.is_last_check:
            return None
        return Unseen("died", stop.test, f"after a launch: {stop.reason}", place)

    for stops in run.stops.values():
        if gap := next(filter(None, map(gap_of, stops)), None):
            yield gap


def _doubts(run: Recording, stopped: Sequence[Unseen]) -> Iterator[Unseen]:
    places_of_stops = {_test_and_line(gap.name, gap.place) for gap in stopped}
    for doubt in run.doubts:
        name = doubt.test or COMMAND
        if isinstance(doubt, Branched):
            reason = f"it may launch more on a GPU, since this line reads values that no kernel wrote: {doubt.code}"
            yield Unseen("unwritten", name, reason, doubt.place)
        elif isinstance(doubt, Shortfall):
            if _test_and_line(doubt.test, doubt.place) not in places_of_stops:  # otherwise its error is the gap
                yield Unseen("not-tried", name, _SHORTFALLS[doubt.cause].format(doubt.operator), doubt.place)
        elif doubt.test or not run.run.exit_code:  # otherwise it is the gap of the command
            yield Unseen("died", name, f"in a {doubt.ends} that it started: {doubt.reason}", doubt.place)


def _test_and_line(test: str, place: Place | None) -> tuple[object, ...]:
    return (test, place.file, place.line) if place else (test,)


def _unfinished_run(run: Recording) -> Iterator[Unseen]:
    if run.halt is Halt.INTERRUPT:
        for test in run.tests_that_are(Progress.STARTED):
            yield Unseen("stopped", test, "the scan was stopped during this test", run.places.get(test))
        for test in run.tests_that_are(Progress.COLLECTED):
            yield Unseen("stopped", test, "the scan was stopped before this test")
        return
    for test in run.tests_that_are(Progress.COLLECTED):
        yield Unseen("not-run", test, f"the command {run.describe_exit()} before it")
    if reason := _trouble_of_the_command(run):
        yield Unseen("command", COMMAND, reason, _place_in_output(run.run.output) if run.run.exit_code else None)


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


def _place_in_output(output: str) -> Place | None:
    """Find the innermost frame of the last traceback. One in the user's own files comes before a library's."""
    _, heading, rest = output.rpartition(_TRACEBACK)
    frames = _FRAME.findall(rest)
    if not heading or not frames:
        return None
    own = [(file, line) for file, line in frames if not is_installed(file) and "/lib/python3" not in file]
    file, line = (own or frames)[-1]
    return Place(file, int(line), (heading + rest)[-_TRACEBACK_LIMIT:])


def _compiles_with_no_answer(column: Column) -> Iterator[Unseen]:
    tests_by_key = collections.defaultdict(list)
    for request in column.recording.requests:
        for key in request.keys:
            tests_by_key[key].append(request.test)

    def tests_of(keys: Collection[str]) -> list[str]:
        return sorted({test for key in keys for test in tests_by_key[key]} - {NO_TEST})

    for each, outcome in column.unanswered():
        if each.key not in column.unmade:
            name = f"{each.kernel}({each.label})"
            yield Unseen("not-tried", name, str(outcome.unknown), compile=each, tests=tests_of([each.key]))
    if column.is_stopped:
        left = f", with {count(len(column.unmade), 'compile')} still to make" if column.unmade else ""
        yield Unseen("stopped", COMMAND, f"the scan was stopped{left}", tests=tests_of(column.unmade))


def _tuners_cut_too_short(column: Column) -> Iterator[Unseen]:
    """Yield a gap for each test with an autotuner that passes over all the configs that --max-configs leaves it."""
    recording = column.recording
    pairs = {
        (request.test, recording.compiles[request.keys[0]].kernel): None
        for request in recording.requests
        if has_only_refused_configs(column, request) and not (request.raised and request.guard == "expects")
    }
    for test, kernel in pairs:
        reason = f"no config of {kernel} works among those within --max-configs, and the others were not compiled"
        yield Unseen("not-tried", test or COMMAND, reason, recording.places.get(test))


def _lost_since(first: Column, run: Recording) -> Iterator[Unseen]:
    """Yield a gap for each test that shows less than with the first Triton, and has no gap that says why."""
    if run.run.exit_code != 0:  # that is a gap already
        return
    modules_with_a_gap = tuple(name for name in run.stops if name not in run.tests)
    kernels_now = run.kernels_by_test()
    for test, before in first.recording.kernels_by_test().items():
        if test not in first.recording.tests or test in run.stops:
            continue
        place = first.recording.places.get(test)
        now = kernels_now.get(test, set())
        if test not in run.tests and not test.startswith(modules_with_a_gap):
            yield Unseen("not-run", test, "it is collected only with the first Triton", place)
        elif run.tests.get(test) is Progress.ENDED and now < before:  # one kernel in place of another is no loss
            lost = ", ".join(sorted(before - now))
            yield Unseen("fewer", test, f"it launches {lost} only with the first Triton", place)
