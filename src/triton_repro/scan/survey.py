"""Fills a scan's columns: runs the command for each target with each Triton, and compiles all that it asks for."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import Target
from triton_repro.runners.context import Context
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.compiling import Compiling
from triton_repro.scan.recording import Recording, record
from triton_repro.system.tasks import Task, check_cancelled

_MOST_RERUNS = 2  # a run that makes a compile itself may go on to new kernels, whose failures need one more


class Survey:
    def __init__(self, source: Script | Command, compiling: Compiling, context: Context) -> None:
        self._source, self._compiling, self._context = source, compiling, context
        self._alone = threading.Lock()  # two runs of a command would share its files and ports
        self._firsts: dict[Target, Column] = {}

    def columns(self, targets: Sequence[Target], compiler: Compiler) -> list[Column]:
        """Return a column for each target. Those of the first call are what the later ones are compared with.

        The command runs for the next target while this one's kernels compile.
        """
        columns, ahead = [], self._start(targets[0], compiler)
        for target, following in zip(targets, [*targets[1:], None], strict=True):
            recording = self._wait(ahead, target, compiler)
            ahead = self._start(following, compiler) if following else ahead
            columns.append(self._confirmed(self._column(recording, compiler)))
            self._firsts.setdefault(target, columns[-1])
        return columns

    def _column(self, recording: Recording, compiler: Compiler) -> Column:
        """Compile what `recording` asks for or, if it came to no compile, what the first Triton's run did."""
        first = self._firsts.get(recording.target)
        if first and first.recording.compiles and not recording.compiles:
            results = self._compiling.results(first.recording, compiler, is_own=False)
            return Column(compiler, first.recording, results, first, failed_run=recording)
        return Column(compiler, recording, self._compiling.results(recording, compiler, is_own=True), first)

    def _confirmed(self, column: Column) -> Column:
        """Run the command again while it has to make a compile itself."""
        compiler, target = column.compiler, column.recording.target
        for _ in range(_MOST_RERUNS):
            if not (column.is_own and column.unconfirmed()):
                break
            for key in column.unconfirmed():
                compiler.ask_the_program(key)
            recording = self._wait(self._start(target, compiler), target, compiler)
            if not recording.compiles:
                column.failed_run = recording
                break
            column = self._column(recording, compiler)
        return column

    def _start(self, target: Target, compiler: Compiler) -> Task[Recording]:
        def in_turn() -> Recording:
            with self._alone:
                check_cancelled()
                return record(self._source, target, compiler, allow_writes=self._context.settings.allow_writes)

        task = Task(in_turn)
        self._context.cleanup.callback(task.cancel)
        return task

    def _wait(self, task: Task[Recording], target: Target, compiler: Compiler) -> Recording:
        activity = f"Running the command for {target} with Triton {compiler.name}"
        return task.result(lambda: self._context.listener.working(activity))
