"""Runs the command for one target with one Triton, under the hook of worker/scan/."""

import json
import os
import time
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.program import ProgramRun, RunOptions
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import Target
from triton_repro.model.errors import OutOfTime, ReproError
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Collected, Ended, Stopped, read_events
from triton_repro.scan.recording import Progress, Recording
from triton_repro.system.files import new_scratch_folder
from triton_repro.system.tasks import Task, retry
from triton_repro.worker.protocol import SCAN_TEST_VARIABLE, SCAN_VARIABLE
from triton_repro.worker.protocol.settings import ScanSettings

_MOST_RESUMES = 20
# Kernels do not write their outputs, so a loop that reads them may never end.
_IDLE_TIMEOUTS = 5
_LEAST_IDLE_SECONDS = 300.0
_SECONDS_TO_END = 10  # for the processes of a command that we stop


@dataclass(frozen=True)
class Recorder:
    source: Script | Command
    allow_writes: bool

    def record(self, target: Target, compiler: Compiler) -> Recording:
        """Run the command. If a test ends its process, run it again for the tests that are left."""
        recording = Recording(target, new_scratch_folder())
        (recording.folder / "records").mkdir()
        (recording.folder / "reports").mkdir()

        def resume() -> bool:
            nonlocal recording
            recording, is_finished = self._run_remaining_tests(recording, compiler)
            return is_finished

        retry(resume, bool, 1 + _MOST_RESUMES)
        _require_the_right_triton(recording, compiler)
        return recording

    def _run_remaining_tests(self, recording: Recording, compiler: Compiler) -> tuple[Recording, bool]:
        """Return the recording with one more run, and whether a further run would add nothing."""
        log = recording.folder / "log"
        log.write_bytes(b"")
        (recording.folder / "done").write_text(json.dumps(recording.tests_that_are(Progress.ENDED)))
        recording = recording.with_run(self._run(recording, compiler)).with_events(read_events(log))
        lost = recording.tests_that_are(Progress.STARTED)
        if not lost:
            return recording, True

        ending = "ended" if recording.run.exit_code == 0 else recording.describe_exit()
        stops = [Stopped(test, f"its process {ending}", ended_its_process=True) for test in lost]
        recording = recording.with_events([*stops, *map(Ended, lost)])
        knows_all_tests = any(isinstance(event, Collected) for event in read_events(log))  # unittest lists none
        return recording, knows_all_tests and not recording.tests_that_are(Progress.COLLECTED)

    def _run(self, recording: Recording, compiler: Compiler) -> ProgramRun:
        """Run the command once, and stop it if it logs nothing for too long."""
        timeout = compiler.limits.timeout
        settings: ScanSettings = {
            "folder": str(recording.folder),
            "store": str(compiler.store.folder),
            "timeout": timeout,
            "memory": compiler.memory,
            "programs": compiler.programs,
        }

        def run() -> ProgramRun:
            return run_input(
                self.source,
                compiler.toolchain,
                recording.target,
                timeout,
                options=RunOptions(
                    to_its_end=True,
                    variables={SCAN_VARIABLE: json.dumps(settings), SCAN_TEST_VARIABLE: '""'},
                    allow_writes=self.allow_writes,
                    own_folders=[recording.folder, compiler.store.folder],
                ),
            )

        def stop_if_idle() -> None:
            idle_seconds = time.time() - (recording.folder / "log").stat().st_mtime
            if idle_seconds > max(_IDLE_TIMEOUTS * timeout, _LEAST_IDLE_SECONDS):
                raise OutOfTime

        task = Task(run)
        try:
            return task.result(stop_if_idle)
        except OutOfTime:
            return replace(recording.run, exit_code=None, output="")
        finally:
            task.ready(_SECONDS_TO_END)


def _require_the_right_triton(recording: Recording, compiler: Compiler) -> None:
    for imported in {each.triton for each in recording.compiles.values()}:
        if os.path.realpath(imported) != os.path.realpath(compiler.triton.folder):
            raise ReproError(
                f"The command imports Triton from {imported}, and the scan's is in {compiler.triton.folder}.\n"
                "Name the command's interpreter with --python EXE, and see that it keeps PYTHONPATH first on its path."
            )
