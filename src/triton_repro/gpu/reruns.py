"""Runs a program whose check has failed again, to learn what makes that check pass."""

import enum
import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import psutil

from triton_repro.gpu.program_controls import BROAD_CONTROLS, EVERY_KERNEL, ProgramControl
from triton_repro.gpu.watch import Ending, RunPlan, WatchedRun, Watcher
from triton_repro.model.errors import OutOfTime
from triton_repro.system.tasks import Task, check_cancelled

MOST_RERUNS = 10

_MOST_AT_ONCE = 3
_CONTEXT_BYTES = 1 << 30  # that a process takes on the GPU, beyond its tensors
_SHARE_OF_MEMORY = 0.7  # the rest is left to the replays
# Code that is not optimised is slow. A run is given up after so many times the first, and so many seconds more.
_PATIENCE = 10
_MORE_SECONDS = 60.0
# No wrong number ends a program in these ways, so they are not worth running it again for.
_NOT_A_CHECK = re.compile(
    r"^(?:E +)?(?:\w+\.)*(?:(?:Import|ModuleNotFound|Name|UnboundLocal|Syntax|Attribute|Type|Key|FileNotFound|"
    r"Permission|OS|NotImplemented|OutOfMemory|Compilation)Error|OutOfResources|KeyboardInterrupt)\b",
    re.MULTILINE,
)

RECORDING = RunPlan(record=True, keep=True)


class CheckResult(enum.Enum):
    PASSES = enum.auto()
    FAILS = enum.auto()  # as it did in the first run
    UNKNOWN = enum.auto()  # the run ended in another way, or was not made


@dataclass(frozen=True)
class Rerun:
    result: CheckResult
    watched: WatchedRun | None = None
    ending: Ending | None = None  # how the check failed, where that is known

    @property
    def passes(self) -> bool:
        return self.result is CheckResult.PASSES

    @property
    def fails(self) -> bool:
        return self.result is CheckResult.FAILS

    @property
    def digest(self) -> str | None:
        """Return what the failed check has seen, if that is known."""
        return self.ending.digest if self.ending else None

    def ends_exactly_as(self, other: "Rerun") -> bool:
        """Return whether both checks pass, or fail on the very same numbers."""
        return (self.passes and other.passes) or (self.digest is not None and self.digest == other.digest)


def failed_checks(watched: WatchedRun) -> list[Ending]:
    """List the ways in which a run may have ended on a wrong result: one for each test, or one for the program."""
    run = watched.run
    if run.exit_code is None or run.exit_code <= 0 or run.unfinished or not run.compiled:
        return []
    first_errors: dict[str | None, Ending] = {}
    for ending in watched.endings:
        if ending.error:
            first_errors.setdefault(ending.test, ending)
    if of_tests := [ending for test, ending in first_errors.items() if test is not None]:
        return [ending for ending in of_tests if not _NOT_A_CHECK.search(ending.error or "")]
    last_traceback = run.output.rpartition("Traceback (most recent call last)")[2]
    return [] if _NOT_A_CHECK.search(last_traceback) else [first_errors.get(None, Ending())]


def runs_at_once(first: WatchedRun, jobs: int) -> int:
    """Return how many runs can go side by side. It is one unless the first run shows that they cannot clash."""
    if first.runs_alone or len(first.memory) != 1:
        return 1
    (used,) = first.memory
    on_the_gpu = _SHARE_OF_MEMORY * used.gpu_free / (used.gpu + _CONTEXT_BYTES)
    on_the_host = _SHARE_OF_MEMORY * psutil.virtual_memory().available / max(1, used.host)
    return max(1, min(jobs, _MOST_AT_ONCE, int(on_the_gpu), int(on_the_host)))


class Reruns:
    """Makes each run once, and no more than MOST_RERUNS in all."""

    def __init__(self, watcher: Watcher, first: WatchedRun, failure: Ending, at_once: int) -> None:
        """`failure` is the check of the `first` run that all the others are about."""
        self.failure = failure
        self.at_once = at_once
        self._watcher = watcher
        self._first = first
        self._turns = threading.Semaphore(at_once)
        self._started: list[tuple[RunPlan, Task[Rerun]]] = []

    def start(self, plan: RunPlan) -> Task[Rerun]:
        for known, task in self._started:
            if known == plan:
                return task
        if len(self._started) >= MOST_RERUNS:
            return Task(Rerun, CheckResult.UNKNOWN, at_once=True)
        self._started.append((plan, Task(self._run_in_turn, plan)))
        return self._started[-1][1]

    def run(self, plan: RunPlan) -> Rerun:
        return self.start(plan).result()

    def start_under(self, controls: Mapping[str, ProgramControl]) -> Task[Rerun]:
        """Start a run in which each of these kernels has its control."""
        return self.start(RunPlan(controls=controls))

    def start_broad_controls(self) -> dict[ProgramControl, Task[Rerun]]:
        return {control: self.start_under({EVERY_KERNEL: control}) for control in BROAD_CONTROLS}

    def close(self) -> None:
        """Stop the runs that are still going."""
        for _, task in self._started:
            task.cancel()

    def _run_in_turn(self, plan: RunPlan) -> Rerun:
        with self._turns:
            check_cancelled()
            end = time.monotonic() + _PATIENCE * self._first.seconds + _MORE_SECONDS

            def give_up_if_late() -> None:
                if plan != RECORDING and time.monotonic() > end:
                    raise OutOfTime

            try:
                watched = Task(self._watcher.run, replace(plan, test=self.failure.test)).result(give_up_if_late)
            except OutOfTime:
                return Rerun(CheckResult.UNKNOWN)
        return read_check(watched, self.failure, self._first.run.exit_code)


def read_check(watched: WatchedRun, failure: Ending, exit_code: int | None) -> Rerun:
    """Tell how a run's check has ended. In the first run it ended in `failure`, and the program with `exit_code`."""
    own = [ending for ending in watched.endings if ending.test == failure.test]
    errors: Sequence[Ending] = [ending for ending in own if ending.error]
    if watched.went_wrong_on_the_gpu:
        return Rerun(CheckResult.UNKNOWN, watched)
    has_passed = watched.run.exit_code == 0 if failure.test is None else bool(own) and not errors
    if has_passed:
        return Rerun(CheckResult.PASSES, watched)
    if failure.test is None and not failed_checks(watched):  # a launcher of ranks raises alike for any error of theirs
        return Rerun(CheckResult.UNKNOWN, watched)
    if failure.error is None:  # the program has left with a code, and with no exception
        is_alike = watched.run.exit_code == exit_code and not errors
        return Rerun(CheckResult.FAILS if is_alike else CheckResult.UNKNOWN, watched)
    alike = next((ending for ending in errors if ending.is_like(failure)), None)
    return Rerun(CheckResult.FAILS if alike else CheckResult.UNKNOWN, watched, alike)
