"""CPU time and memory of a process and all below it, from /proc, and the limits on them."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Any, NamedTuple

_TICK = 1 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_OUTPUT_LIMIT = 1 << 30


class Usage(NamedTuple):
    cpu_seconds: float
    memory: int
    asleep: bool  # nothing runs, waits for a core or a disk, or is suspended


def usage_of(pid: int) -> Usage:
    cpu, memory, asleep = 0.0, 0, True
    with contextlib.suppress(OSError, IndexError):  # it may end while we look
        fields = _stat(f"/proc/{pid}")
        cpu, memory = sum(map(int, fields[11:15])) * _TICK, int(fields[21]) * _PAGE
        for task in glob.glob(f"/proc/{pid}/task/*"):
            asleep &= _stat(task)[0] == b"S"
            with open(f"{task}/children") as children:
                for below in (usage_of(int(child)) for child in children.read().split()):
                    cpu, memory, asleep = cpu + below.cpu_seconds, memory + below.memory, asleep and below.asleep
    return Usage(cpu, memory, asleep)


def _stat(folder: str) -> list[bytes]:
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


class HangClock:
    """Counts CPU time, so a busy machine never makes a hang. Time spent fully asleep counts too: a deadlock."""

    def __init__(self, now: float, cpu_seconds: float = 0.0) -> None:
        self._last, self._cpu_at_start, self._slept = now, cpu_seconds, 0.0

    def read(self, now: float, usage: Usage) -> float:
        # After a long gap we were suspended or starved ourselves, and saw nothing of it.
        self._slept = self._slept + min(now - self._last, 1.0) if usage.asleep else 0.0
        self._last = now
        return usage.cpu_seconds - self._cpu_at_start + self._slept


class LimitWatch:
    """Holds one compile, which prints into the files `outputs`, to its job's `timeout` and `memory`."""

    def __init__(self, pid: int, job: dict[str, Any], outputs: list[str]) -> None:
        self._pid, self._job, self._outputs = pid, job, outputs
        self._clock = HangClock(time.monotonic())

    def passed_limit(self) -> str | None:
        used = usage_of(self._pid)
        if self._clock.read(time.monotonic(), used) > self._job["timeout"]:
            return "timeout"
        if used.memory > self._job["memory"]:
            return "memory"
        return "output" if sum(map(os.path.getsize, self._outputs)) > _OUTPUT_LIMIT else None
