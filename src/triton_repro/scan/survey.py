"""Fills a scan's columns: runs the command for each target with each Triton, and compiles all that it asks for."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.model.case import Target
from triton_repro.runners.context import Context
from triton_repro.scan.cluster import Cluster
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.compiling import Compiling
from triton_repro.scan.conditions import Condition
from triton_repro.scan.hits import failed_compiles
from triton_repro.scan.recorder import Recorder
from triton_repro.scan.recording import Recording
from triton_repro.system.tasks import Task, check_cancelled

_MOST_RERUNS = 2  # a run that makes a compile itself may go on to new kernels, whose failures need one more


class Survey:
    def __init__(
        self, recorder: Recorder, context: Context, condition: Condition | None, cluster: Cluster | None
    ) -> None:
        self._recorder = recorder
        self._context = context
        self._condition = condition
        self._cluster = cluster
        self._one_run_at_a_time = threading.Lock()  # two runs of a command would share its files and ports

    def columns(self, targets: Sequence[Target], compilers: Sequence[Compiler], *, keep_servers: bool) -> list[Column]:
        """Return a column for each Triton and target. Those of the first Triton come first."""
        columns: list[Column] = []
        firsts: dict[Target, Column] = {}
        for compiler in compilers:
            compiled = self._compile_for_each(targets, Compiling(compiler, self._context, self._cluster), firsts)
            if not firsts:
                self._require_a_working_command(compiled)
            columns += map(self._with_conditions, compiled)
            firsts = firsts or dict(zip(targets, columns, strict=True))
            if not keep_servers:  # so that memory does not grow with the number of Tritons
                self._context.runners.close()
        return columns

    def _compile_for_each(
        self, targets: Sequence[Target], compiling: Compiling, firsts: Mapping[Target, Column]
    ) -> list[Column]:
        """Return one Triton's columns. The command runs for the next target while this one's kernels compile."""
        compiler = compiling.compiler
        if compiler.store.is_empty and not compiling.usable_cluster:
            compiler.runner(targets[0], self._context)  # it warms up while the command runs
        columns = []
        running = self._start(targets[0], compiler)
        for target, following in zip(targets, [*targets[1:], None], strict=True):
            recording = self._wait(running, target, compiler)
            if following:
                running = self._start(following, compiler)
            column = _column_of(recording, compiling, firsts.get(target))
            columns.append(self._confirmed(column, compiling))
        return columns

    def _confirmed(self, column: Column, compiling: Compiling) -> Column:
        """Run the command again for as long as it has to make some compile itself."""
        compiler = column.compiler
        target = column.recording.target
        for _ in range(_MOST_RERUNS):
            doubtful = _doubtful_failures(column)
            if not doubtful:
                break
            for key in doubtful:
                compiler.store.leave_to_the_program(key)
            recording = self._wait(self._start(target, compiler), target, compiler)
            if not recording.compiles:
                return replace(column, failed_run=recording)
            again = _column_of(recording, compiling, column.first)
            column = replace(again, fresh=again.fresh | column.fresh)
        return column

    def _with_conditions(self, column: Column) -> Column:
        if self._condition is None:
            return column
        return replace(column, conditions=self._condition.outcomes_in(column))

    def _require_a_working_command(self, columns: Sequence[Column]) -> None:
        """Raise if the command failed for every target before it came to a test or a compile."""
        recordings = [column.recording for column in columns]
        if all(each.run.exit_code and not each.compiles and not each.stops for each in recordings):
            explain_no_failure(self._recorder.source, recordings[0].run, recordings[0].target)

    def _start(self, target: Target, compiler: Compiler) -> Task[Recording]:
        def record_in_turn() -> Recording:
            with self._one_run_at_a_time:
                check_cancelled()
                return self._recorder.record(target, compiler)

        task = Task(record_in_turn)
        self._context.cleanup.callback(task.cancel)
        return task

    def _wait(self, task: Task[Recording], target: Target, compiler: Compiler) -> Recording:
        activity = f"Running the command for {target} with Triton {compiler.name}"
        return task.result(lambda: self._context.listener.working(activity))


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
