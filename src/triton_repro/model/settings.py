"""What the commands and the Python API have in common: settings going in, and progress coming out."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.model.case import Target

# Seconds until a run is a hang, unless the user or a bundle says otherwise.
COMPILE_TIMEOUT = 60.0
LAUNCH_TIMEOUT = 10.0


def usable_cores() -> int:
    """Count the cores that we may run on, within a container's CPU quota, which neither `os` nor psutil reads."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, math.ceil(quota / period)))


@dataclass(frozen=True)
class Settings:
    """The flags that several commands share."""

    target: Target | None = None
    python: str | None = None
    triton: str | None = None  # a release or a folder
    jobs: int = field(default_factory=usable_cores)
    timeout: float | None = None  # CPU seconds until a compile is a hang; None: the bundle's, or the default
    memory: int | None = None  # bytes for one compile
    pick: int = 1  # which of a program's distinct failures
    tool: str | None = None  # a `triton-opt`-like command that compiles IR in place of the Python Triton
    include_data: bool = False  # real tensor contents may enter a bundle
    check: bool = False  # on a GPU: look for wrong results even if the program exits with 0
    trust: bool = False  # run Python that was found in a stranger's text
    repo: str | None = None  # a clone of Triton, of which `triton` is a revision to build
    when: str | None = None  # the problem is that this Python expression is true of the compiled kernel
    baseline: str | None = None  # a release or a folder to compare with; its values are `base.NAME`
    test: str | None = None  # the problem is that this shell command fails
    repeat: int = 1  # how often to run `test` on each Triton, for a majority
    allow_writes: bool = False  # a program whose kernels are skipped may change the user's files
    offline: bool = False  # fetch nothing: no release, nightly or clone


class Listener:
    """Hears how a long job is going. This one ignores it all."""

    def say(self, text: str) -> None:
        """Hear something that the user should read."""

    def working(self, activity: str, detail: str = "") -> None:
        """Hear what is going on now. This is called often, with the same activity and new detail."""
