"""Runs the user's program once, with the capture hook, and collects the compiles that did not finish."""

from __future__ import annotations

import json
import os
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.inputs.capture.records import Record
from triton_repro.model.case import Target
from triton_repro.model.codec import convert
from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.hooked import program_environment, program_for
from triton_repro.system.files import require_space
from triton_repro.system.protection.writes import Writes
from triton_repro.system.tasks import check_cancelled
from triton_repro.worker.protocol import SKIPPED_LAUNCH_FILE, TORCH_COMPILE_FILE
from triton_repro.worker.shared.usage import HangClock, usage_of

_POLL_SECONDS = 0.05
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
    writes: Writes = field(default_factory=Writes)
    # Points a record of this run that is read later, such as a launch's, at the user's files.
    trace_origins: Callable[[Record], None] = field(default=lambda _: None, compare=False)


def run_program(
    command: Sequence[str],
    toolchain: Toolchain,
    target: Target | None,
    timeout: float,
    scratch: Path,
    extra_env: Mapping[str, str] | None = None,
    to_its_end: bool = False,
    on_slow: Callable[[Record], None] = lambda _: None,
    *,
    allow_writes: bool = False,
    own_folders: Sequence[Path] = (),
) -> ProgramRun:
    """With no GPU, a program that compiles nothing for a `timeout` after a crash is stopped, unless `to_its_end`.

    `on_slow` hears once of each compile that takes long. `own_folders` are where the hook writes, beside `scratch`.
    """
    folder = scratch / "records"
    for state in ("open", "failed", "done", "ir"):
        (folder / state).mkdir(parents=True)
    env = {**program_environment(toolchain, target, scratch, folder), **(extra_env or {})}
    if shutil.which(command[0], path=env["PATH"]) is None:
        raise ReproError(f"{command[0]}: no such command. Give a program that is on your PATH, or a path to one.")

    watch = _Watch(folder, timeout, on_slow, stop_when_quiet=target is not None and not to_its_end)
    output = b""
    with program_for(target, [scratch, *own_folders], allow_writes=allow_writes) as program:
        guard = program.start(command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert guard.process.stdout is not None
        with guard.process.stdout as pipe:
            while not (stopped := watch.has_seen_enough()):
                check_cancelled()
                if select.select([pipe], [], [], _POLL_SECONDS)[0]:
                    chunk = os.read(pipe.fileno(), 1 << 16)
                    if not chunk:  # the guard holds the pipe open until every process has ended
                        guard.process.wait()
                        break
                    output = (output + chunk)[-_OUTPUT_KEPT:]
            guard.close()
        text = output.decode(errors="replace")
        writes = program.writes(text)
    require_space(scratch)
    exit_code = None if stopped else guard.process.returncode
    return ProgramRun(
        exit_code,
        text,
        _unfinished(folder, exit_code, text),
        compiled=[record for _, record in _read(folder / "done")],
        skipped_launches=(folder / SKIPPED_LAUNCH_FILE).exists(),
        hung=watch.hung,
        torch_that_failed=note.read_text() if (note := folder / TORCH_COMPILE_FILE).exists() else None,
        writes=writes,
    )


class _Watch:
    """Decides when the program has no more to tell: a compile hangs, or nothing follows a failure."""

    def __init__(self, folder: Path, timeout: float, on_slow: Callable[[Record], None], stop_when_quiet: bool) -> None:
        self._on_slow, self._not_yet_slow = on_slow, dict[str, Record]()
        self._folder, self._timeout, self._stop_when_quiet = folder, timeout, stop_when_quiet
        self.hung = False
        self._clocks: dict[str, tuple[int, HangClock]] = {}
        self._checked = self._last_compile = time.monotonic()

    def has_seen_enough(self) -> bool:
        now = time.monotonic()
        if now - self._checked < _POLL_SECONDS:
            return False
        self._checked = now
        crashed = False
        for name, record in _read(self._folder / "open", skip=self._clocks):
            self._clocks[name] = record.pid, HangClock(now, record.cpu_seconds)
            self._not_yet_slow[name] = record
        for name in self._clocks.keys() & os.listdir(self._folder / "open"):
            pid, clock = self._clocks[name]
            usage = usage_of(pid)
            if not usage.memory:
                crashed = True
                continue
            self._last_compile = now
            if (seconds := clock.read(now, usage)) > _SLOW_SECONDS and name in self._not_yet_slow:
                self._on_slow(self._not_yet_slow.pop(name))
            if seconds > self._timeout:
                self.hung = True
                return True
        if not self._stop_when_quiet or now - self._last_compile < (
            _QUIET_SECONDS_AFTER_A_DEATH if crashed else self._timeout
        ):
            return False
        return crashed or any(record.is_crash for _, record in _read(self._folder / "failed"))


def _read(folder: Path, skip: Mapping[str, object] | None = None) -> list[tuple[str, Record]]:
    records = []
    for name in sorted(set(os.listdir(folder)).difference(skip or ())):
        try:
            records.append((name, convert({**json.loads((folder / name).read_bytes()), "started": name}, Record)))
        except FileNotFoundError:
            continue  # it finished just now
    return records


def _unfinished(folder: Path, exit_code: int | None, output: str) -> list[Record]:
    # Names are "<start time>-<pid>", so the last in order is each process's last compile.
    names = sorted(name for state in ("open", "failed", "done") for name in os.listdir(folder / state))
    last_words = set({name.partition("-")[2]: name for name in names}.values())
    ranked = [((0, name), record) for name, record in _read(folder / "open")]
    for name, record in _read(folder / "failed"):
        ended_it = exit_code not in (0, None) and name in last_words
        if ended_it or "CompileTimeAssertionFailure" not in record.error:  # autotuners filter configs with these
            is_shown = record.is_shown_in(output)  # an error that a test expects is not
            ranked.append(
                ((1 if ended_it and is_shown else 2 if record.is_crash else 3 if is_shown else 4, name), record)
            )
    for (_, name), record in ranked:
        if record.ir_case and (folder / "ir" / name).exists():
            record.ir_case["text"] = (folder / "ir" / name).read_text(encoding="utf-8")
    return [record for _, record in sorted(ranked, key=lambda pair: pair[0])]
