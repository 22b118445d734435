"""Asks worker/gpu/ to watch the launches of one run of the program, and reads what it leaves."""

import json
import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from triton_repro.gpu.program_controls import ProgramControl
from triton_repro.gpu.reports import FAULT
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record
from triton_repro.model.codec import convert
from triton_repro.model.failure import Kind
from triton_repro.model.launch import Summary, TensorArgument
from triton_repro.model.lead import TrialRuns
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import new_scratch_folder
from triton_repro.toolchains.bytecode import bytecode_variables
from triton_repro.worker.protocol import (
    ENDINGS_FILE,
    GPU_ERROR_FILE,
    LAUNCH_COUNT_FILE,
    LAUNCHES_VARIABLE,
    MEMORY_FILE,
    MISSED_FILE,
    RUNS_ALONE_FILE,
    STUCK_FILE,
)
from triton_repro.worker.protocol.settings import LaunchChoice, LaunchSettings

T = TypeVar("T")
RunProgram = Callable[[Mapping[str, str]], ProgramRun]  # it takes variables to add to the environment

_FOLDER_OF_THE_FAILED_LAUNCH = "launch"
_SEEDS = 1 << 31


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
    trial_runs: TrialRuns | None = None
    grids: Sequence[tuple[int, ...] | None] = ()
    model_lines: Sequence[tuple[str, int]] = ()
    is_trial: bool = False
    is_whole: bool = True
    on_side_stream: bool = False
    gap: float = 0.0

    @property
    def can_be_replayed(self) -> bool:
        return bool(self.case) and self.buffers is not None


class Ending(msgspec.Struct, frozen=True):
    """How a check has ended. worker/protocol/records.py explains the fields."""

    test: str | None = None
    error: str | None = None
    message: str = ""
    place: tuple[str, int] | None = None
    compared: Sequence[tuple[str, str]] = ()
    digest: str | None = None

    def is_like(self, other: "Ending") -> bool:
        """Return whether the same line has raised the same error. Each run may have its own copy of the file."""
        return self.error == other.error and self.short_place == other.short_place

    @property
    def short_place(self) -> tuple[str, int] | None:
        return (os.path.basename(self.place[0]), self.place[1]) if self.place else None


class MemoryUse(msgspec.Struct):
    gpu: int
    gpu_free: int
    host: int


@dataclass(frozen=True)
class RunPlan:
    """What one run does. With none of these, only the GPU's state is watched. LaunchSettings explains them."""

    record: bool = False
    keep: bool = False
    only: LaunchChoice | None = None
    steps: Sequence[int] = ()
    test: str | None = None
    controls: Mapping[str, ProgramControl] = field(default_factory=dict)
    compare: bool = False
    spoil: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class WatchedRun:
    run: ProgramRun
    stuck: bool  # the GPU stayed busy for the whole timeout
    error: str  # what the GPU had to say as the program ended
    failed: LaunchRecord | None  # the launch that faulted or hung, if this run waited for each
    kept: Sequence[LaunchRecord]  # to be compared with their references, the earliest first
    seconds: float = 0.0
    launches: int = 0  # counted only by a run that records
    missed: Sequence[int] = ()  # the steps of launches that it had no time to copy
    endings: Sequence[Ending] = ()
    memory: Sequence[MemoryUse] = ()  # of each process that has used the GPU
    runs_alone: bool = False  # a second run beside it could clash with it

    @property
    def went_wrong_on_the_gpu(self) -> bool:
        """Return whether the GPU faulted or hung. The output of a program that ends well does not count."""
        output = self.run.output if self.run.exit_code else ""
        return self.stuck or bool(FAULT.search(self.error + output))


class Watcher:
    """Runs one program, as often as needed."""

    def __init__(self, run_program: RunProgram, toolchain: Toolchain, timeout: float) -> None:
        self.timeout = timeout  # of a launch
        self._run_program = run_program
        self._toolchain = toolchain
        self._shared = new_scratch_folder()
        self._seed = random.randrange(_SEEDS)

    def run(self, plan: RunPlan) -> WatchedRun:
        folder = new_scratch_folder()
        variables = {
            LAUNCHES_VARIABLE: json.dumps(self._settings(plan, folder)),
            "TRITON_CACHE_DIR": str(self._shared / "triton"),  # a later run compiles only what its control changes
            **bytecode_variables(self._toolchain.python),
        }
        started = time.monotonic()
        run = self._run_program(variables)
        seconds = time.monotonic() - started
        # The names of the folders sort by time.
        records = {path.parent.name: _read_record(path, run) for path in sorted(folder.glob("*/launch.json"))}
        failed = records.pop(_FOLDER_OF_THE_FAILED_LAUNCH, None)
        return WatchedRun(
            run,
            stuck=(folder / STUCK_FILE).exists(),
            error=_contents(folder / GPU_ERROR_FILE).decode(errors="replace"),
            failed=failed,
            kept=list(records.values()),
            seconds=seconds,
            launches=len(_contents(folder / LAUNCH_COUNT_FILE)),
            missed=_entries(folder / MISSED_FILE, int),
            endings=_entries(folder / ENDINGS_FILE, Ending),
            memory=_entries(folder / MEMORY_FILE, MemoryUse),
            runs_alone=(folder / RUNS_ALONE_FILE).exists(),
        )

    def _settings(self, plan: RunPlan, folder: Path) -> LaunchSettings:
        return {
            "folder": str(folder),
            "shared": str(self._shared),
            "seed": self._seed,
            "timeout": self.timeout,
            "record": plan.record,
            "keep": plan.keep,
            "only": plan.only,
            "steps": plan.steps,
            "test": plan.test,
            "controls": {kernel: control.spec for kernel, control in plan.controls.items()},
            "compare": plan.compare,
            "spoil": dict(plan.spoil),
        }


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _entries(path: Path, kind: type[T]) -> list[T]:
    return [convert(json.loads(line), kind) for line in _contents(path).splitlines()]


def _read_record(path: Path, run: ProgramRun) -> LaunchRecord:
    record = convert({**json.loads(path.read_bytes()), "folder": str(path.parent)}, LaunchRecord)
    run.trace_origins(record)
    return record
