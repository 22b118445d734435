"""Runs the command for one target under worker/scan/, and reads which test asked for which compile."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import Target
from triton_repro.model.codec import convert
from triton_repro.model.errors import OutOfTime, ReproError
from triton_repro.model.finding import Suspect
from triton_repro.runners.runner import Report
from triton_repro.scan.compilers import Compiler
from triton_repro.system.files import new_scratch_folder
from triton_repro.system.protection.writes import Writes
from triton_repro.system.tasks import Task, retry
from triton_repro.system.text import last_line
from triton_repro.worker.protocol import SCAN_TEST_VARIABLE, SCAN_VARIABLE
from triton_repro.worker.protocol.settings import ScanSettings

_MOST_RESUMES = 20
_IDLE_TIMEOUTS, _LEAST_IDLE_SECONDS = 5, 300.0  # with outputs that nobody wrote, a loop may never end


class Compile(msgspec.Struct, tag=True):
    key: str
    kernel: str
    module: str | None = None
    label: str = ""
    gap: str | None = None  # why no copy can stand for it
    target: Target | None = None  # a program may compile for any
    triton: str = ""  # the package's folder

    @property
    def identity(self) -> object:
        """The same on every Triton, which the key of a compile with no copy is not."""
        return (self.module, self.kernel, self.label) if self.gap else self.key


class Ask(msgspec.Struct, tag=True, frozen=True):
    test: str  # empty outside any test
    keys: tuple[str, ...]  # several for an autotuner
    loads: bool = True  # a kernel that is only compiled need not fit
    guard: Literal["expects", "catches"] | None = None  # how the program was ready for an error
    raised: tuple[str, ...] = ()  # the compiles whose error it was given


class Made(msgspec.Struct, tag=True):
    """The program has compiled it for real, in this run or in an earlier one."""

    key: str
    is_fresh: bool


class Plan(msgspec.Struct, tag=True):
    tests: list[str]


class Start(msgspec.Struct, tag=True):
    test: str


class End(msgspec.Struct, tag=True):
    test: str


class Xfail(msgspec.Struct, tag=True):
    test: str
    errors: list[str]  # the classes that it expects; empty for any


class Stop(msgspec.Struct, tag=True):
    """A test did not come to its end."""

    test: str
    reason: str
    is_skip: bool = False
    is_last_check: bool = False  # so nothing was left to launch
    escaped: tuple[str, ...] = ()  # the compiles whose error ended it


Event = Compile | Ask | Made | Plan | Start | End | Xfail | Stop


@dataclass
class Recording:
    """Names and keys only. Cases and reports stay in `folder`."""

    target: Target
    folder: Path
    compiles: dict[str, Compile] = field(default_factory=dict)
    asks: dict[Ask, None] = field(default_factory=dict)
    made: dict[str, bool] = field(default_factory=dict)  # whether it was compiled in this run
    tests: dict[str, Literal["planned", "started", "ended"]] = field(default_factory=dict)
    xfails: dict[str, list[str]] = field(default_factory=dict)
    stops: dict[str, list[Stop]] = field(default_factory=dict)
    allow_writes: bool = False
    writes: list[Writes] = field(default_factory=list)  # of each run
    run: ProgramRun = field(default_factory=lambda: ProgramRun(0, "", (), (), False))

    def add(self, event: Event) -> None:
        match event:
            case Compile(key=key, target=target):
                is_ours = not target or (target.backend, target.arch) == (self.target.backend, self.target.arch)
                self.compiles[key] = msgspec.structs.replace(event, target=self.target if is_ours else target)
            case Ask():
                self.asks[event] = None
            case Made(key=key):
                self.made[key] = event.is_fresh or self.made.get(key, False)
            case Plan():
                self.tests.update({test: "planned" for test in event.tests if test not in self.tests})
            case Start() | End():
                self.tests[event.test] = "started" if isinstance(event, Start) else "ended"
            case Xfail():
                self.xfails[event.test] = event.errors
            case Stop():
                self.stops.setdefault(event.test, []).append(event)

    def target_of(self, key: str) -> Target:
        return self.compiles[key].target or self.target

    def suspect(self, key: str) -> Suspect | None:
        record = convert(json.loads((self.folder / "records" / key).read_bytes()), Record)
        return record.suspect(record.case, self.target) if record.case else None

    def report(self, key: str) -> Report:
        return convert(json.loads((self.folder / "reports" / key).read_bytes()), Report)

    def failures(self) -> dict[str, str]:
        """Return the reason of each test that failed, but for those that are marked as expected to."""
        reasons: dict[str, str] = {}
        for test, stops in self.stops.items():
            for stop in stops:
                if not stop.is_skip and test not in self.xfails:
                    reasons.setdefault(test, stop.reason)
        return reasons

    def not_run(self) -> list[str]:
        return [test for test, state in self.tests.items() if state == "planned"]

    @property
    def last_words(self) -> str:
        """How the command ended, with the last line of its output."""
        line = last_line(self.run.output)[:300]
        return f"{self.ending}: {line}" if line else self.ending

    @property
    def ending(self) -> str:
        code = self.run.exit_code
        if code is None:
            return "was stopped, since it had asked for no new compile for minutes"
        return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"


def record(source: Script | Command, target: Target, compiler: Compiler, *, allow_writes: bool = False) -> Recording:
    """If a test ends its process, the command runs again for the tests that are left."""
    recording = Recording(target, folder := new_scratch_folder(), allow_writes=allow_writes)
    for name in ("records", "reports"):
        (folder / name).mkdir()
    retry(lambda: _run_the_rest(source, recording, compiler), bool, 1 + _MOST_RESUMES)
    for other in {each.triton for each in recording.compiles.values()}:
        if os.path.realpath(other) != os.path.realpath(compiler.triton.folder):
            raise ReproError(
                f"The command imports Triton from {other}, and the scan's is in {compiler.triton.folder}.\n"
                "Name the command's interpreter with --python EXE, and see that it keeps PYTHONPATH first on its path."
            )
    return recording


def _run_the_rest(source: Script | Command, recording: Recording, compiler: Compiler) -> bool:
    """Says whether another run would add nothing."""
    begun = [test for test, state in recording.tests.items() if state != "planned"]
    (recording.folder / "done").write_text(json.dumps(begun))
    (recording.folder / "log").write_bytes(b"")
    recording.run, has_a_plan = _run(source, recording, compiler), False
    recording.writes.append(recording.run.writes)
    for event in _events(recording.folder / "log"):
        recording.add(event)
        has_a_plan |= isinstance(event, Plan)
    lost = [test for test, state in recording.tests.items() if state == "started"]
    for test in lost:
        recording.add(Stop(test, f"its process {recording.ending if recording.run.exit_code != 0 else 'ended'}"))
        recording.add(End(test))
    return not lost or (has_a_plan and "planned" not in recording.tests.values())


def _run(source: Script | Command, recording: Recording, compiler: Compiler) -> ProgramRun:
    timeout, log = compiler.limits.timeout, recording.folder / "log"
    settings: ScanSettings = {
        "folder": str(recording.folder),
        "store": str(compiler.store),
        "timeout": timeout,
        "memory": compiler.memory,
        "programs": compiler.programs,
    }
    variables = {SCAN_VARIABLE: json.dumps(settings), SCAN_TEST_VARIABLE: '""'}

    def stop_if_idle() -> None:
        if time.time() - log.stat().st_mtime > max(_IDLE_TIMEOUTS * timeout, _LEAST_IDLE_SECONDS):
            raise OutOfTime

    task = Task(
        lambda: run_input(
            source,
            compiler.toolchain,
            recording.target,
            timeout,
            to_its_end=True,
            variables=variables,
            allow_writes=recording.allow_writes,
            own_folders=[recording.folder, compiler.store],
        )
    )
    try:
        return task.result(stop_if_idle)
    except OutOfTime:
        return replace(recording.run, exit_code=None, output="")
    finally:
        task.ready(10)  # until its processes are gone


def _events(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):  # its process was killed as it wrote
                yield convert(json.loads(line), Event)  # type: ignore[arg-type]
