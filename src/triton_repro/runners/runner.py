"""What every Runner offers, and what can be asked of one run."""

from __future__ import annotations

import abc
import os
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

import msgspec
import psutil

from triton_repro.lang.ir.lit import with_header
from triton_repro.model.case import Case, IrCase
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.settings import COMPILE_TIMEOUT
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.runners.plain import run_without_torch
from triton_repro.runners.scripts.spelling import assignments, docstring
from triton_repro.runners.trace import Trace
from triton_repro.worker.protocol.common import JobLimits

R = TypeVar("R", bound="Runner")

_MANY_JOBS = 4  # with fewer, work beside the reduction slows it
ATTEMPTS = 3  # for a run whose process the machine killed


@dataclass(frozen=True)
class Limits:
    timeout: float  # seconds until a run is a hang
    memory: int | None = None  # bytes; by default half of the machine's


@dataclass(frozen=True)
class StopPoint:
    """After a stage, or after one run of a pass in it."""

    stage: str
    binding: str | None = None
    occurrence: int = 0
    once_allocated: bool = False  # stop earlier in that stage, as soon as the kernel's resources are known


@dataclass(frozen=True)
class Request:
    """The default is to run the case to its end, as cheaply as can be."""

    timeout: float | None = None  # in place of the runner's own
    script: str | None = None  # in place of the one that is written from the case
    stop_after: StopPoint | None = None
    known_ir: Sequence[str] | None = None  # digests of first-stage IR at which to stop, since their outcome is known
    types: bool = False  # note the type of every expression
    detail: bool = False  # spell every pass
    dump: int = 0  # how many characters of IR to note at most; it needs `detail`
    show: Literal["generic", "usual", "located"] | None = None  # note the first stage's input in that form, and stop
    measure: Sequence[str] = ()  # the names of worker/shared/measures.py, and of stages, to note where the run ends
    repeat: int = 1  # launch at least so often


PLAIN = Request()


class Report(msgspec.Struct):
    """How a process ended, as the one that watched it saw."""

    stopped: str | None = None  # why we ended it: timeout, memory, output, cancelled or server
    reason: str | None = None  # for `server`
    signal: int | None = None
    exit_code: int | None = None
    cpu_seconds: float = 0.0
    waited: float = 0.0  # the same, or the timeout that it passed, which counts time asleep too
    output: str = ""
    addresses: tuple[int, ...] = ()
    facts: Facts = Facts()

    @property
    def killer(self) -> str | None:
        """Name the signal, if it is one that comes from a person or the kernel's memory killer, and not from a bug."""
        killing = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
        if self.stopped or self.signal is None or self.signal not in killing:
            return None
        return signal.Signals(self.signal).name

    @property
    def is_about_the_case(self) -> bool:
        return self.stopped != "server" and not self.killer


class Runner(abc.ABC):
    """Runs cases with one toolchain.

    Its methods block, may be called from many tasks at once, and stop when their task is cancelled.
    """

    default_timeout: ClassVar[float] = COMPILE_TIMEOUT
    uses_triton: ClassVar[bool] = True  # otherwise another release or commit would change nothing
    limits_memory: ClassVar[bool] = True
    success: ClassVar[str] = "every stage compiled"

    def __init__(self, sample: Case, toolchain: Toolchain, limits: Limits, jobs: int | None = None) -> None:
        """`sample` is like the cases to come. With `jobs` there will be many, so it pays to warm up."""
        self.sample = sample
        self.toolchain = toolchain
        self.limits = limits
        self.jobs = jobs or 1
        self.probes = 0  # how many runs have been made

    @property
    @abc.abstractmethod
    def triton(self) -> TritonInfo:
        """Describe the Triton that is run. Raise BrokenToolchain if it does not import."""

    @property
    def has_cores_to_spare(self) -> bool:
        return self.jobs >= _MANY_JOBS

    @property
    def name(self) -> str:
        """Name the compiler, for the debug log. This starts no process."""
        folders = self.toolchain.folders
        return os.path.basename(folders[0]) if folders else "the installed compiler"

    @abc.abstractmethod
    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        """Run the case once, in a process of its own."""

    @abc.abstractmethod
    def trace(self, case: Case, timeout: float | None = None) -> Trace:
        """Run the case once, and keep the IR before each pass."""

    @classmethod
    @abc.abstractmethod
    def script(cls, case: Case, ending: str = "") -> str:
        """Write the case as `repro.py`. `ending` has the lines with which a goal checks the result."""

    @classmethod
    def script_with_heading(cls, case: Case, heading: str, ending: str = "") -> str:
        return docstring(heading) + cls.script(case, ending)

    def run_plainly(self, script: str, seconds: float) -> subprocess.CompletedProcess[str] | None:
        """Run a script as its reader will, with nothing of ours. Return None if it does not end in time."""
        return run_without_torch(script, self.toolchain, seconds)

    def pipeline(self, case: IrCase, traced: Trace) -> tuple[str, ...]:
        """Spell the passes of `case` as triton-opt does. `traced` is of the compile that it was cut from."""
        passes = [step for step in traced.inputs if step.spelling]
        first = next((at for at, step in enumerate(passes) if step.stage == case.stage), len(passes))
        chosen = [
            step
            for step in passes[first:]
            if case.to_the_end or (step.stage == case.stage and step.pick in case.passes)
        ]
        return tuple(" ".join(each.spelling.split()).replace("{ ", "{") for each in chosen if each.spelling)

    def ir_file(self, case: IrCase, pipeline: Sequence[str], traced: Trace, *, onward: bool = False) -> str:
        """Return the IR under a RUN line, with all else that it takes to run it again."""
        flags = traced.outcome.facts.tool_flags.get(case.stage, ())
        return with_header(case, pipeline, self.triton.version, onward=onward, flags=flags)

    def with_symbols(self, outcome: Outcome) -> Outcome:
        """Name the frames of the failure, which takes a second."""
        return outcome

    def run_ahead(self, case: Case, request: Request) -> None:  # noqa: B027 - it is only a hint
        """Start what is likely to be the next run."""

    def wait_until_started(self) -> None:  # noqa: B027 - not every runner starts something
        """Return when the first run would not have to wait for a process to start."""

    def anew(self) -> Runner:
        """Return a runner like this with new processes. Forks share one heap, which can make a memory bug steady."""
        return type(self)(self.sample, self.toolchain, self.limits)

    def limited(self, request: Request) -> JobLimits:
        """Return the limits on time and memory that hold for `request`."""
        memory = self.limits.memory or psutil.virtual_memory().total // 2
        return {"timeout": request.timeout or self.limits.timeout, "memory": memory}

    def close(self) -> None:  # noqa: B027 - not every runner holds something
        """End the runner's processes."""

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def environment_in(script: str, case: Case) -> dict[str, str]:
    """Return the case's variables, but for those that somebody has edited out of its script."""
    return {name: value for name, value in case.environment if assignments(((name, value),)) in script}
