"""Runs the user's program once, with the capture hook, and collects the compiles that did not finish."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import re
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from triton_repro.inputs.capture.records import Record
from triton_repro.model.case import Target
from triton_repro.model.codec import convert
from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.hooked import program_environment, program_for
from triton_repro.system.files import require_space
from triton_repro.system.protection.writes import Writes
from triton_repro.system.tasks import check_cancelled
from triton_repro.system.text import last_line
from triton_repro.worker.protocol import BRANCH_FILE, SKIPPED_LAUNCH_FILE, TORCH_COMPILE_FILE, UNSEEN_CHILD_FILE
from triton_repro.worker.shared.usage import HangClock, usage_of

_POLL_SECONDS = 0.05
_PROGRESS_SECONDS = 0.25
_LINE_BYTES_READ = 4096
_LINE_SHOWN = 80
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_SLOW_SECONDS = 1.5
_OUTPUT_KEPT = 64 * 1024
# Once one of its processes has died, the others often wait for it for ever.
_QUIET_SECONDS_AFTER_A_DEATH = 5.0


@dataclass(frozen=True)
class ProgramRun:
    exit_code: int | None  # None if we stopped it
    output: str  # the end of stdout and stderr
    unfinished: Sequence[Record]  # the likeliest cause of the program's end comes first
    compiled: Sequence[Record]  # the compiles that succeeded, in order
    skipped_launches: bool
    hung: bool = False  # we stopped it in a compile that passed the timeout
    torch_that_failed: str | None = None  # its version, if `torch.compile` raised with no GPU
    branched_at: str | None = None  # a place where what it launches depends on outputs that no kernel wrote
    unseen_child_at: str | None = None  # a place where it started Python without the hook
    writes: Writes = field(default_factory=Writes)
    # Points a record of this run that is read later, such as a launch's, at the user's files.
    trace_origins: Callable[[Record], None] = field(default=lambda _: None, compare=False)


@dataclass(frozen=True)
class RunOptions:
    variables: Mapping[str, str] = field(default_factory=dict)  # more, for its environment
    to_its_end: bool = False  # otherwise, with no GPU, it is stopped if it compiles no more after a crash
    on_slow: Callable[[Record], None] = lambda _: None  # hears once of each compile that takes long
    on_progress: Callable[[int, str], None] = lambda *_: None  # hears the count of compiles, and the last line
    allow_writes: bool = False
    own_folders: Sequence[Path] = ()  # where the hook writes, beside the scratch folder
    on_output: Callable[[bytes], None] = lambda _: None  # hears all that it prints
    must_stop: Callable[[int], bool] = lambda _: False  # is asked often, with the process that all of it runs under


USUAL_RUN = RunOptions()


def run_program(
    command: Sequence[str],
    toolchain: Toolchain,
    target: Target | None,
    timeout: float,
    scratch: Path,
    options: RunOptions = USUAL_RUN,
) -> ProgramRun:
    """Run the command until it ends, or has no more to tell. `timeout` is for each compile."""
    folder = scratch / "records"
    for state in ("open", "failed", "done", "ir"):
        (folder / state).mkdir(parents=True)
    env = program_environment(toolchain, target, scratch, folder, options.variables)
    if shutil.which(command[0], path=env["PATH"]) is None:
        raise ReproError(f"{command[0]}: no such command. Give a program that is on your PATH, or a path to one.")

    watch = _Watch(folder, timeout, options.on_slow, stop_when_quiet=target is not None and not options.to_its_end)
    with program_for(target, [scratch, *options.own_folders], allow_writes=options.allow_writes) as program:
        guard = program.start(command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert guard.process.stdout is not None
        with guard.process.stdout as pipe:
            progress = _Progress(folder, options.on_progress)
            output, has_ended = _read_output(pipe, watch, progress, options, guard.process.pid)
            exit_code = guard.process.wait() if has_ended else None
            guard.close()
        writes = program.writes(output)
    require_space(scratch)
    return ProgramRun(
        exit_code,
        output,
        _unfinished(folder, exit_code, output),
        compiled=_records_in(folder / "done"),
        skipped_launches=(folder / SKIPPED_LAUNCH_FILE).exists(),
        hung=watch.hung,
        torch_that_failed=_note_in(folder / TORCH_COMPILE_FILE),
        branched_at=_note_in(folder / BRANCH_FILE),
        unseen_child_at=_note_in(folder / UNSEEN_CHILD_FILE),
        writes=writes,
    )


def _note_in(file: Path) -> str | None:
    return file.read_text(encoding="utf-8") if file.exists() else None


class _Progress:
    """Tells how far the program is, a few times a second."""

    def __init__(self, folder: Path, tell: Callable[[int, str], None]) -> None:
        self._folder = folder
        self._tell = tell
        self._told = time.monotonic()

    def update(self, output: bytes) -> None:
        if time.monotonic() - self._told >= _PROGRESS_SECONDS:
            self._told = time.monotonic()
            compiles = sum(len(os.listdir(self._folder / state)) for state in ("done", "failed"))
            self._tell(compiles, shown_line(output))


def shown_line(output: bytes) -> str:
    """Return the start of the last line that a terminal would show. A progress bar rewrites its line after `\\r`."""
    text = _ESCAPE.sub("", output[-_LINE_BYTES_READ:].decode(errors="replace"))
    line = " ".join(last_line(text.replace("\r", "\n")).split())
    return line if len(line) <= _LINE_SHOWN else line[: _LINE_SHOWN - 3] + "..."


def _read_output(
    pipe: IO[bytes], watch: _Watch, progress: _Progress, options: RunOptions, pid: int
) -> tuple[str, bool]:
    """Return the end of the program's output, and whether it ended by itself."""
    output = b""
    while not watch.has_seen_enough() and not options.must_stop(pid):
        check_cancelled()
        progress.update(output)
        if select.select([pipe], [], [], _POLL_SECONDS)[0]:
            chunk = os.read(pipe.fileno(), 1 << 16)
            if not chunk:  # the guard holds the pipe open until every process has ended
                return output.decode(errors="replace"), True
            options.on_output(chunk)
            output = (output + chunk)[-_OUTPUT_KEPT:]
    return output.decode(errors="replace"), False


class _Watch:
    """Decides when the program has no more to tell: a compile hangs, or nothing follows a failure."""

    def __init__(
        self, folder: Path, timeout: float, on_slow: Callable[[Record], None], *, stop_when_quiet: bool
    ) -> None:
        self.hung = False
        self._folder = folder
        self._timeout = timeout
        self._on_slow = on_slow
        self._stop_when_quiet = stop_when_quiet
        self._not_yet_slow: dict[str, Record] = {}
        self._clocks: dict[str, tuple[int, HangClock]] = {}  # with the process, by the name of the compile's record
        self._checked = self._last_compile = time.monotonic()

    def has_seen_enough(self) -> bool:
        now = time.monotonic()
        if now - self._checked < _POLL_SECONDS:
            return False
        self._checked = now
        has_died = self._time_open_compiles(now)
        if self.hung:
            return True
        patience = _QUIET_SECONDS_AFTER_A_DEATH if has_died else self._timeout
        if not self._stop_when_quiet or now - self._last_compile < patience:
            return False
        return has_died or any(record.is_crash for record in _records_in(self._folder / "failed"))

    def _time_open_compiles(self, now: float) -> bool:
        """Note the compiles that are slow or hang. Return whether a process has died in one."""
        for record in _records_in(self._folder / "open", skip=self._clocks):
            self._clocks[record.started] = record.pid, HangClock(now, record.cpu_seconds)
            self._not_yet_slow[record.started] = record
        has_died = False
        for name in self._clocks.keys() & os.listdir(self._folder / "open"):
            pid, clock = self._clocks[name]
            usage = usage_of(pid)
            if not usage.memory:
                has_died = True
                continue
            self._last_compile = now
            seconds = clock.read(now, usage)
            if seconds > _SLOW_SECONDS and name in self._not_yet_slow:
                self._on_slow(self._not_yet_slow.pop(name))
            if seconds > self._timeout:
                self.hung = True
                break
        return has_died


def _records_in(folder: Path, skip: Container[str] = ()) -> list[Record]:
    """Return the records in the order of their starts. Each has its file's name as `started`."""
    records = []
    for name in sorted(os.listdir(folder)):
        if name not in skip:
            with contextlib.suppress(FileNotFoundError):  # it finished just now
                records.append(convert({**json.loads((folder / name).read_bytes()), "started": name}, Record))
    return records


class _Rank(enum.IntEnum):
    """How likely it is that a compile is the program's problem. The likeliest is first."""

    NEVER_RETURNED = enum.auto()
    ENDED_THE_PROGRAM = enum.auto()
    CAUGHT_CRASH = enum.auto()
    PRINTED_ERROR = enum.auto()
    SILENT_ERROR = enum.auto()


def _unfinished(folder: Path, exit_code: int | None, output: str) -> list[Record]:
    """Return the compiles that did not succeed, the likeliest cause of the program's end first."""
    # Names are "<start time>-<pid>", so the last in order is each process's last compile.
    names = sorted(name for state in ("open", "failed", "done") for name in os.listdir(folder / state))
    last_compiles = set({name.partition("-")[2]: name for name in names}.values())
    ranked = [(_Rank.NEVER_RETURNED, record) for record in _records_in(folder / "open")]
    for record in _records_in(folder / "failed"):
        may_have_ended_it = bool(exit_code) and record.started in last_compiles
        if may_have_ended_it or "CompileTimeAssertionFailure" not in record.error:  # autotuners filter configs so
            ranked.append((_rank_of(record, output, may_have_ended_it=may_have_ended_it), record))
    records = [record for _, record in sorted(ranked, key=lambda pair: pair[0])]
    for record in records:
        ir_file = folder / "ir" / record.started
        if record.ir_case and ir_file.exists():
            record.ir_case["text"] = ir_file.read_text(encoding="utf-8")
    return records


def _rank_of(failed: Record, output: str, *, may_have_ended_it: bool) -> _Rank:
    is_shown = failed.is_shown_in(output)  # an error that a test expects is not
    if may_have_ended_it and is_shown:
        return _Rank.ENDED_THE_PROGRAM
    if failed.is_crash:
        return _Rank.CAUGHT_CRASH
    return _Rank.PRINTED_ERROR if is_shown else _Rank.SILENT_ERROR
