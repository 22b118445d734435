"""Asks worker/gpu/ to watch the launches of one run of the program, and reads what it leaves."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from triton_repro.gpu.reports import FAULT
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record
from triton_repro.model.codec import convert
from triton_repro.model.failure import Kind
from triton_repro.model.launch import Summary, TensorArgument
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import new_scratch_folder
from triton_repro.toolchains.bytecode import bytecode_variables
from triton_repro.worker.protocol import GPU_ERROR_FILE, LAUNCHES_VARIABLE, STUCK_FILE
from triton_repro.worker.protocol.settings import LaunchChoice, LaunchSettings

RunProgram = Callable[[Mapping[str, str]], ProgramRun]  # it takes variables to add to the environment

_FOLDER_OF_THE_FAILED_LAUNCH = "launch"


class RecordedBuffer(msgspec.Struct):
    name: str
    dtype: str
    count: int
    table: Sequence[str] | None = None  # what its elements point to, if they are addresses
    summary: Summary | None = None  # if its contents are in a file


class LaunchRecord(Record):
    kind: Kind = Kind.MISMATCH  # of the failure, or of the one to look for
    number: int = 0
    grid: tuple[int, ...] = ()
    tensors: Sequence[TensorArgument] = ()
    buffers: Sequence[RecordedBuffer] | None = None  # None if they could not be copied
    folder: str = ""  # of the buffers' files
    grids: Sequence[tuple[int, ...] | None] = ()
    model_lines: Sequence[tuple[str, int]] = ()

    @property
    def can_be_replayed(self) -> bool:
        return bool(self.case) and self.buffers is not None


@dataclass(frozen=True)
class WatchedRun:
    run: ProgramRun
    stuck: bool  # the GPU stayed busy for the whole timeout
    error: str  # what the GPU had to say as the program ended
    failed: LaunchRecord | None  # the launch that faulted or hung, if this run waited for each
    kept: Sequence[LaunchRecord]  # to be compared with their references, the earliest first

    @property
    def went_wrong_on_the_gpu(self) -> bool:
        """Return whether the GPU faulted or hung. The output of a program that ends well does not count."""
        output = self.run.output if self.run.exit_code else ""
        return self.stuck or bool(FAULT.search(self.error + output))


@dataclass(frozen=True)
class Watcher:
    """Runs one program, as often as needed."""

    run_program: RunProgram
    toolchain: Toolchain
    timeout: float  # of a launch

    def run(self, *, record: bool = False, keep: bool = False, only: LaunchChoice | None = None) -> WatchedRun:
        """Run it once. Without `record`, only the GPU's state is watched. LaunchSettings explains the rest."""
        folder = new_scratch_folder()
        settings = LaunchSettings(folder=str(folder), timeout=self.timeout, record=record, keep=keep, only=only)
        run = self.run_program({LAUNCHES_VARIABLE: json.dumps(settings), **bytecode_variables(self.toolchain.python)})
        # The names of the folders sort by time.
        records = {path.parent.name: _read_record(path, run) for path in sorted(folder.glob("*/launch.json"))}
        failed = records.pop(_FOLDER_OF_THE_FAILED_LAUNCH, None)
        error_file = folder / GPU_ERROR_FILE
        error = error_file.read_text(errors="replace") if error_file.exists() else ""
        return WatchedRun(run, (folder / STUCK_FILE).exists(), error, failed, list(records.values()))


def _read_record(path: Path, run: ProgramRun) -> LaunchRecord:
    record = convert({**json.loads(path.read_bytes()), "folder": str(path.parent)}, LaunchRecord)
    run.trace_origins(record)
    return record
