"""Runs the command for one target with one Triton, under the hook of worker/scan/."""

import contextlib
import json
import os
import threading
import time
from dataclasses import dataclass, replace

import psutil

from triton_repro.inputs.capture.program import ProgramRun, RunOptions
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Collected, Ended, Place, Started, Stopped, parse_events
from triton_repro.scan.recording import Halt, Progress, Recording
from triton_repro.system.files import new_scratch_folder
from triton_repro.system.tasks import retry
from triton_repro.worker.protocol import SCAN_TEST_VARIABLE, SCAN_VARIABLE
from triton_repro.worker.protocol.settings import ScanSettings
from triton_repro.worker.shared.usage import usage_of

_MOST_RESUMES = 20
# Kernels do not write their outputs, so a loop that reads them may never end.
_IDLE_TIMEOUTS = 5
_LEAST_IDLE_SECONDS = 300.0
_CHECK_SECONDS = 0.2
_STACK_KEPT = 1500  # characters; the innermost call comes first
_OUTPUT_KEPT = 4 << 20  # bytes, from the end


@dataclass(frozen=True)
class Program:
    """What a scan runs, and how."""

    source: Script | Command
    allow_writes: bool
    max_configs: int | None


class Recorder:
    """`record` runs the command. Meanwhile, other threads may read how far it has come."""

    def __init__(self, program: Program, target: Target, compiler: Compiler) -> None:
        self.recording = Recording(target, new_scratch_folder())
        self._program = program
        self._compiler = compiler
        self._log = self.recording.folder / "log"
        self._log.touch()
        (self.recording.folder / "records").mkdir()
        (self.recording.folder / "reports").mkdir()
        self._lock = threading.Lock()
        self._bytes_read = 0
        self._output = bytearray()
        self._latest_test: str | None = None
        self._knows_all_tests = False  # unittest lists none
        self._halt: Halt | None = None
        self._checked_at = self._logged_at = time.monotonic()
        self._is_finished = False

    def record(self) -> Recording:
        """Run the command. If a test ends its process, run it again for the tests that are left."""
        retry(self._run_remaining_tests, bool, 1 + _MOST_RESUMES)
        _require_the_right_triton(self.recording, self._compiler)
        self._is_finished = True
        return self.so_far()

    def so_far(self) -> Recording:
        """Return all that the command has logged and printed, also if it has not come to its end."""
        self._read_the_log()
        recording = replace(self.recording, output=self._output.decode(errors="replace"))
        if self._is_finished:
            return recording
        return replace(recording, run=replace(recording.run, exit_code=None, output=""), halt=Halt.INTERRUPT)

    def progress(self) -> str:
        """Name the latest test, as in "test_a.py::test_b (3 of 80)"."""
        test = self._latest_test
        if test is None:
            return ""
        recording = self.recording
        started = len(recording.tests) - len(recording.tests_that_are(Progress.COLLECTED))
        return f"{test} ({started:,} of {len(recording.tests):,})" if self._knows_all_tests else test

    def _run_remaining_tests(self) -> bool:
        """Run the command once more. Return whether a further run would add nothing."""
        (self.recording.folder / "done").write_text(json.dumps(self.recording.tests_that_are(Progress.ENDED)))
        self._halt = None
        self._knows_all_tests = False
        self._logged_at = time.monotonic()
        run = self._run()
        self._read_the_log()
        recording = self.recording.with_run(run, self._halt)
        lost = recording.tests_that_are(Progress.STARTED)
        ending = "ended" if run.exit_code == 0 else recording.describe_exit()
        stops = [Stopped(test, f"its process {ending}", place=_place_of_death(recording, test)) for test in lost]
        self.recording = recording.with_events([*stops, *map(Ended, lost)])
        return not lost or (self._knows_all_tests and not recording.tests_that_are(Progress.COLLECTED))

    def _run(self) -> ProgramRun:
        compiler = self._compiler
        settings: ScanSettings = {
            "folder": str(self.recording.folder),
            "store": str(compiler.store.folder),
            "timeout": compiler.limits.timeout,
            "memory": compiler.memory,
            "programs": compiler.programs,
            "max_configs": self._program.max_configs,
        }
        options = RunOptions(
            to_its_end=True,
            variables={SCAN_VARIABLE: json.dumps(settings), SCAN_TEST_VARIABLE: '""'},
            allow_writes=self._program.allow_writes,
            own_folders=[self.recording.folder, compiler.store.folder],
            on_output=self._keep_output,
            must_stop=self._must_stop,
        )
        return run_input(self._program.source, compiler.toolchain, self.recording.target, settings["timeout"], options)

    def _keep_output(self, chunk: bytes) -> None:
        self._output += chunk
        del self._output[:-_OUTPUT_KEPT]

    def _must_stop(self, pid: int) -> bool:
        """Catch up with the command, and return whether it has logged nothing for too long, or takes too much."""
        now = time.monotonic()
        if now - self._checked_at < _CHECK_SECONDS:
            return False
        self._checked_at = now
        self._read_the_log()
        if now - self._logged_at > max(_IDLE_TIMEOUTS * self._compiler.limits.timeout, _LEAST_IDLE_SECONDS):
            self._halt = Halt.IDLE
        elif _uses_more_memory(pid, self._compiler.memory):
            self._halt = Halt.MEMORY
        return self._halt is not None

    def _read_the_log(self) -> None:
        with self._lock, self._log.open("rb") as file:
            file.seek(self._bytes_read)
            lines = [line for line in file if line.endswith(b"\n")]
            if not lines:
                return
            self._bytes_read += sum(map(len, lines))
            self._logged_at = time.monotonic()
            events = list(parse_events(lines))
            self.recording = self.recording.with_events(events)
        for event in events:
            if isinstance(event, Started):
                self._latest_test = event.test
            self._knows_all_tests |= isinstance(event, Collected)


def _place_of_death(recording: Recording, test: str) -> Place | None:
    """Return the place of a test, with the stack that Python prints for a fatal signal if there is one."""
    place = recording.places.get(test)
    _, heading, stack = recording.run.output.rpartition("Fatal Python error")
    return Place(place.file, place.line, (heading + stack)[:_STACK_KEPT]) if place and heading else place


def _uses_more_memory(pid: int, limit: int) -> bool:
    """Return whether a process and all below it use more than `limit` bytes. What they share counts once."""
    if usage_of(pid).memory <= limit:  # this is far quicker to read, and never less
        return False
    used = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):  # it has ended
                used += process.memory_full_info().pss
    return used > limit


def _require_the_right_triton(recording: Recording, compiler: Compiler) -> None:
    for imported in {each.triton for each in recording.compiles.values()}:
        if os.path.realpath(imported) != os.path.realpath(compiler.triton.folder):
            raise ReproError(
                f"The command imports Triton from {imported}, and the scan's is in {compiler.triton.folder}.\n"
                "Name the command's interpreter with --python EXE, and see that it keeps PYTHONPATH first on its path."
            )
