"""Fills a scan's columns: runs the command for each target with each Triton, and compiles all that it asks for."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.model.case import Target
from triton_repro.model.outcome import Outcome
from triton_repro.runners.context import Context
from triton_repro.scan.cluster import Cluster
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.compiling import Compiling
from triton_repro.scan.conditions import Condition
from triton_repro.scan.hits import failed_compiles
from triton_repro.scan.recorder import Program, Recorder
from triton_repro.scan.recording import Recording
from triton_repro.system.tasks import Task, check_cancelled

_MOST_RERUNS = 2  # a run that makes a compile itself may go on to new kernels, whose failures need one more
_SECONDS_TO_END = 3  # for the processes of a command that we stop
_NOT_MADE = Outcome(unknown="the scan was stopped before this compile")


@dataclass(frozen=True)
class Grid:
    """All that a scan's options name, ready for use."""

    context: Context  # its default baseline is the first Triton
    targets: Sequence[Target]
    compilers: Sequence[Compiler]
    condition: Condition | None
    cluster: Cluster | None


class _Run(NamedTuple):
    recorder: Recorder
    task: Task[Recording]


class Survey:
    def __init__(self, program: Program, grid: Grid) -> None:
        self._program = program
        self._grid = grid
        self._context = grid.context
        self._compilings = [Compiling(compiler, grid.context, grid.cluster) for compiler in grid.compilers]
        self._one_run_at_a_time = threading.Lock()  # two runs of a command would share its files and ports
        self._tasks: list[Task[Recording]] = []
        self._first_runs: dict[tuple[Compiling, Target], Recorder] = {}
        self._columns: dict[tuple[Compiling, Target], Column] = {}  # whose compiles are made
        self._context.cleanup.callback(self._stop)

    def columns(self, *, keep_servers: bool) -> list[Column]:
        """Return a column for each Triton and target. Those of the first Triton come first."""
        for compiling in self._compilings:
            self._compile_for_each_target(compiling)
            if compiling is self._compilings[0]:
                self._require_a_working_command()
            self._try_the_condition(compiling)
            if not keep_servers:  # so that memory does not grow with the number of Tritons
                self._context.runners.close()
        return list(self._columns.values())

    def columns_so_far(self) -> list[Column]:
        """Stop all work, and return the columns as far as they are known. This compiles nothing."""
        self._stop()
        for compiling in self._compilings:
            for target in self._grid.targets:
                if (compiling, target) not in self._columns:
                    self._columns[compiling, target] = self._unfinished_column(compiling, target)
        return list(self._columns.values())

    def _compile_for_each_target(self, compiling: Compiling) -> None:
        """Make one Triton's columns. The command runs for the next target while this one's kernels compile."""
        targets = self._grid.targets
        if compiling.compiler.store.is_empty and not compiling.usable_cluster:
            compiling.compiler.runner(targets[0], self._context)  # it warms up while the command runs
        running = self._start(compiling, targets[0])
        for target, following in zip(targets, [*targets[1:], None], strict=True):
            recording = self._wait(running, compiling)
            if following:
                running = self._start(compiling, following)
            column = self._confirmed(_column_of(recording, compiling, self._first(compiling, target)), compiling)
            self._columns[compiling, target] = replace(column, is_stopped=self._grid.condition is not None)

    def _try_the_condition(self, compiling: Compiling) -> None:
        if self._grid.condition is None:
            return
        for target in self._grid.targets:
            column = self._columns[compiling, target]
            conditions = self._grid.condition.outcomes_in(column)
            self._columns[compiling, target] = replace(column, conditions=conditions, is_stopped=False)

    def _first(self, compiling: Compiling, target: Target) -> Column | None:
        """Return the first Triton's column for a later Triton, and None for the first itself."""
        first = self._compilings[0]
        return None if compiling is first else self._columns[first, target]

    def _confirmed(self, column: Column, compiling: Compiling) -> Column:
        """Run the command again for as long as it has to make some compile itself."""
        for _ in range(_MOST_RERUNS):
            doubtful = _doubtful_failures(column)
            if not doubtful:
                break
            for key in doubtful:
                column.compiler.store.leave_to_the_program(key)
            recording = self._wait(self._start(compiling, column.recording.target), compiling)
            if not recording.compiles:
                return replace(column, failed_run=recording)
            again = _column_of(recording, compiling, column.first)
            column = replace(again, fresh=again.fresh | column.fresh)
        return column

    def _unfinished_column(self, compiling: Compiling, target: Target) -> Column:
        recorder = self._first_runs.get((compiling, target)) or Recorder(self._program, target, compiling.compiler)
        recording = recorder.so_far()
        known = compiling.known_so_far(recording)
        outcomes = {key: known.outcomes.get(key, _NOT_MADE) for key in recording.compiles}
        column = Column(compiling.compiler, recording, outcomes, self._first(compiling, target), fresh=known.fresh)
        unmade = frozenset(outcomes.keys() - known.outcomes.keys() | _doubtful_failures(column))
        outcomes |= dict.fromkeys(unmade, _NOT_MADE)
        return replace(column, outcomes=outcomes, is_stopped=True, unmade=unmade)

    def _require_a_working_command(self) -> None:
        """Raise if the command failed for every target before it came to a test or a compile."""
        recordings = [column.recording for column in self._columns.values()]
        if all(each.run.exit_code and not each.compiles and not each.stops for each in recordings):
            explain_no_failure(self._program.source, recordings[0].run, recordings[0].target)

    def _start(self, compiling: Compiling, target: Target) -> _Run:
        recorder = Recorder(self._program, target, compiling.compiler)
        self._first_runs.setdefault((compiling, target), recorder)

        def record_in_turn() -> Recording:
            with self._one_run_at_a_time:
                check_cancelled()
                return recorder.record()

        self._tasks.append(Task(record_in_turn))
        return _Run(recorder, self._tasks[-1])

    def _wait(self, run: _Run, compiling: Compiling) -> Recording:
        """Wait for the command, and meanwhile compile what it has asked for."""
        activity = f"Running the command for {run.recorder.recording.target} with Triton {compiling.compiler.name}"

        def tick() -> None:
            self._context.listener.working(activity, run.recorder.progress())
            compiling.compile_ahead(run.recorder.recording)

        return run.task.result(tick)

    def _stop(self) -> None:
        for compiling in self._compilings:
            compiling.cancel()
        for task in self._tasks:
            task.cancel()
        for task in self._tasks:
            task.ready(_SECONDS_TO_END)


def _column_of(recording: Recording, compiling: Compiling, first: Column | None) -> Column:
    """Compile what `recording` asks for. If it came to no compile, take those of the first Triton's run."""
    failed_run = None
    if first and first.recording.compiles and not recording.compiles:
        failed_run = recording
        recording = first.recording
    compiled = compiling.compile_all(recording, is_own=failed_run is None)
    return Column(compiling.compiler, recording, compiled.outcomes, first, failed_run=failed_run, fresh=compiled.fresh)


def _doubtful_failures(column: Column) -> set[str]:
    """Return the compiles that the front end may refuse only because our copy of the kernel lacks something."""
    if not column.is_own:
        return set()
    refused = {hit.key for hit in failed_compiles(column) if hit.failure.stage == "frontend"}
    return refused - column.recording.compiled_in_program.keys()
