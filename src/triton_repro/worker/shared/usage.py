"""CPU time and memory of a process and all below it, from /proc, and the limits on them."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from ..protocol.common import JobLimits

_TICK = 1 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_OUTPUT_LIMIT = 1 << 30
# Places among the fields of /proc/PID/stat that follow the command's name.
_STATE = 0
_CPU_TICKS = slice(11, 15)  # user and system time, of the process and of the children that it has reaped
_RESIDENT_PAGES = 21


class Usage(NamedTuple):
    cpu_seconds: float
    memory: int
    asleep: bool  # nothing runs, waits for a core or a disk, or is suspended


def usage_of(pid: int) -> Usage:
    """Add up what a process and all its descendants use."""
    cpu_seconds = 0.0
    memory = 0
    asleep = True
    with contextlib.suppress(OSError, IndexError):  # it may end while we look
        fields = _read_stat(f"/proc/{pid}")
        cpu_seconds = sum(map(int, fields[_CPU_TICKS])) * _TICK
        memory = int(fields[_RESIDENT_PAGES]) * _PAGE
        for thread in glob.glob(f"/proc/{pid}/task/*"):
            asleep &= _read_stat(thread)[_STATE] == b"S"
            with open(f"{thread}/children") as file:
                children = file.read().split()
            for child in children:
                below = usage_of(int(child))
                cpu_seconds += below.cpu_seconds
                memory += below.memory
                asleep &= below.asleep
    return Usage(cpu_seconds, memory, asleep)


def own_cpu_seconds() -> float:
    """Return the CPU time of this process and of the children that it has reaped."""
    return sum(os.times()[:4])


def _read_stat(folder: str) -> list[bytes]:
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


class HangClock:
    """Counts CPU time, so a busy machine never makes a hang. Time spent fully asleep counts too: a deadlock."""

    def __init__(self, now: float, cpu_seconds: float = 0.0) -> None:
        self._last_read = now
        self._cpu_at_start = cpu_seconds
        self._slept = 0.0

    def read(self, now: float, usage: Usage) -> float:
        if usage.asleep:
            # After a long gap we were suspended or starved ourselves, and saw nothing of it.
            self._slept += min(now - self._last_read, 1.0)
        else:
            self._slept = 0.0
        self._last_read = now
        return usage.cpu_seconds - self._cpu_at_start + self._slept


class LimitWatch:
    """Holds one compile, which prints into the files `outputs`, to its limits."""

    def __init__(self, pid: int, limits: JobLimits, outputs: list[str]) -> None:
        self._pid = pid
        self._limits = limits
        self._outputs = outputs
        self._clock = HangClock(time.monotonic())

    def passed_limit(self) -> Literal["timeout", "memory", "output"] | None:
        used = usage_of(self._pid)
        if self._clock.read(time.monotonic(), used) > self._limits["timeout"]:
            return "timeout"
        if used.memory > self._limits["memory"]:
            return "memory"
        if sum(map(os.path.getsize, self._outputs)) > _OUTPUT_LIMIT:
            return "output"
        return None
