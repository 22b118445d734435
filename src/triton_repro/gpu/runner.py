"""Replays Cases that have a Launch. Many processes compile and audit; one holds the GPU."""

import contextlib
import functools
import itertools
import re
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from triton_repro.gpu.script import as_compile, launch_offset, launch_script
from triton_repro.gpu.tensors import total_bytes
from triton_repro.lang.ir.debug_info import without_debug_info
from triton_repro.model.case import Case, KernelCase, kernel_of, launch_of
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.settings import LAUNCH_TIMEOUT
from triton_repro.model.targets import machine_has_gpu
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.model.variation import INTERPRETER, REPEAT
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.messages import target_spec
from triton_repro.runners.runner import PLAIN, Limits, Report, Request, Runner, environment_in
from triton_repro.runners.servers import ServerPool
from triton_repro.runners.trace import Trace
from triton_repro.system.files import new_scratch_folder
from triton_repro.toolchains.bytecode import SharingBytecode
from triton_repro.worker.protocol.gpu import AuditJob, CompileJob, InterpretJob, LaunchJob, ScriptJob

_COMPILE_SECONDS = 60.0
_GUESS_SECONDS, _GUESS_MARGIN = 8.0, 4
_SERVER_BYTES = 600 << 20
# What the driver says when a kernel faults. torch and Triton wrap it in words of their own.
FAULT = re.compile(
    r"misaligned address|illegal memory access|illegal instruction|device-side assert|unspecified launch failure|"
    r"hardware stack error|invalid program counter|operation not supported on global/shared address space|"
    r"launch timed out|tensor memory not completely freed|Memory access fault by GPU"
)


@dataclass(frozen=True)
class Flaw:
    """`kind` is hint, alignment (of the first access after a false hint), bounds, race, assertion or loop."""

    kind: str
    line: int
    text: str
    sure: bool


@dataclass(frozen=True)
class Audit:
    """What Triton's interpreter saw when it ran a launch on the CPU; worker/protocol/gpu.py has the meanings."""

    flaws: tuple[Flaw, ...] = ()
    hazards: frozenset[str] = frozenset()
    programs: int = 0
    of: int = 0
    extents: tuple[int, ...] = ()
    stuck: tuple[int, ...] = ()
    gave_up: str | None = None
    misled: bool = False
    seconds: float = 0.0
    decides: bool = False
    inexact: str | None = None
    steady: bool | None = None  # whether its results survived what worker/gpu/reference.py does, if that ran

    @property
    def is_complete(self) -> bool:
        return 0 < self.programs == self.of and not self.misled

    @property
    def coverage(self) -> str:
        if self.gave_up:
            return "Triton's interpreter cannot run this kernel"
        if self.misled:
            return "Triton's interpreter cannot follow all of this kernel's arithmetic"
        part = "the whole grid" if self.is_complete else f"{self.programs:,} of {self.of:,} programs"
        return f"Triton's interpreter ran {part}"


class LaunchReport(Report):
    error: str | None = None
    phase: str | None = None  # launch or control
    types: Sequence[Sequence[object]] | None = None  # of a compile that succeeded
    wrong: Sequence[str] | None = None  # of launches that ran to their end
    rate: float = 0.0
    unsteady: bool = False
    share: float = 0.0  # of the elements that differ from the control's, in the buffer where that is greatest
    audit: Audit | None = None
    ptx: str | None = None

    @property
    def trouble(self) -> str:
        if self.stopped:
            return self.reason or {"timeout": "it took too long"}.get(self.stopped, self.stopped)
        if self.signal:
            return f"the process died of {signal.Signals(self.signal).name}"
        lines = (self.error or self.output).strip().splitlines()
        return lines[0 if self.error else -1][:300] if lines else "the process ended without a word"


class GpuRunner(Runner):
    default_timeout = LAUNCH_TIMEOUT
    limits_memory = False
    success = "the launch is right"

    def __init__(self, sample: Case, toolchain: Toolchain, limits: Limits, jobs: int | None = None) -> None:
        room = psutil.virtual_memory().available // _SERVER_BYTES  # each process holds torch
        toolchain = SharingBytecode(**vars(toolchain))
        self.processes = max(1, min(jobs or 1, room))
        # A candidate keeps four processes busy, and half of those that reach the GPU win: few should run ahead.
        super().__init__(sample, toolchain, limits, max(1, (self.processes + 2) // 4))
        self._audits = threading.Semaphore(self.processes)
        self._cache = new_scratch_folder()  # what one process compiles, the other finds here
        self._files, self._slowest_compile = itertools.count(), 0.0
        self._gpu = ServerPool(toolchain, "gpu.server", 1, eager=machine_has_gpu())
        self._cpus = ServerPool(toolchain, "gpu.server", self.processes, eager=machine_has_gpu())

    @functools.cached_property
    def triton(self) -> TritonInfo:
        with self._compiler() as compiler:
            return compiler.triton

    def make_room_for(self, cases: Sequence[KernelCase]) -> None:
        """An audit holds two copies of the tensors, and so does its shaken twin."""
        room = psutil.virtual_memory().available // max(1, 4 * max(map(total_bytes, cases)))
        self._audits = threading.Semaphore(max(1, min(self.processes, room)))

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        case = kernel_of(case)
        if reason := why_not_here(case):
            return Outcome(unknown=reason)
        compiled = self.compile(case, request)
        return self.launch(case, request) if compiled.passed else compiled

    def compile(self, case: KernelCase, request: Request = PLAIN, is_a_guess: bool = False) -> Outcome:
        """A guess is given up far sooner: with a warp or two fewer, a large tile can take minutes."""
        self.probes += 1
        started, timeout = time.monotonic(), max(self.limits.timeout, _COMPILE_SECONDS)
        if is_a_guess:
            timeout = min(timeout, max(_GUESS_SECONDS, _GUESS_MARGIN * self._slowest_compile))
        job: CompileJob = {**self._job(case, request), "do": "compile", "ptx": False, "timeout": timeout}
        report = self._cpus.ask(job, LaunchReport)
        if report.types is None:
            return Outcome(unknown=f"it does not compile: {report.trouble}")
        if not is_a_guess:
            self._slowest_compile = max(self._slowest_compile, time.monotonic() - started)
        return Outcome(facts=Facts(types=report.types))

    def ptx(self, case: KernelCase) -> str | None:
        job: CompileJob = {**self._job(case, Request(_COMPILE_SECONDS)), "do": "compile", "ptx": True}
        text = self._cpus.ask(job, LaunchReport).ptx
        return text and without_debug_info(text)

    def launch(self, case: KernelCase, request: Request = PLAIN, against: Path | None = None) -> Outcome:
        """`against` holds an audit's results, which then take the place of the control's."""
        if against or launch_of(case).control != INTERPRETER:
            return diagnose_launch(self._launch(case, request, against), case)
        with self.results_file() as results:
            if (report := self._interpret(case, request, results)).wrong is None:
                return Outcome(unknown=f"Triton's interpreter cannot run it: {report.trouble}")
            return diagnose_launch(self._launch(case, request, results), case)

    def share_that_differs(self, case: KernelCase) -> float | None:
        """From its control's elements, in the buffer where that is greatest."""
        report = self._launch(case, PLAIN, None)
        return None if diagnose_launch(report, case).unknown or report.wrong is None else report.share

    def interprets_alike(self, case: KernelCase, audited: Path) -> bool:
        """The script has Triton's interpreter nearly as it is, and an audit has it mended."""
        with self.results_file() as results:
            return self._interpret(case, PLAIN, results, audited).wrong == []

    def audit(
        self, case: KernelCase, seconds: float, first: tuple[int, ...] = (), results: Path | None = None
    ) -> Audit:
        """With lines counted in `case.source`. `first` is the program of the grid to begin with."""
        job: AuditJob = {
            **self._job(case, Request(60 + 10 * seconds)),
            "do": "audit",
            "source": case.source,
            "offset": launch_offset(case),
            "seconds": seconds,
            "first": first,
            "results": str(results) if results else None,
        }
        with self._audits:
            report = self._cpus.ask(job, LaunchReport)
        return report.audit or Audit(gave_up=report.trouble)

    @contextlib.contextmanager
    def results_file(self) -> Iterator[Path]:
        path = self._cache / f"results-{next(self._files)}"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def trace(self, case: Case, timeout: float | None = None) -> Trace:
        with self._compiler() as compiler:
            return compiler.trace(as_compile(kernel_of(case)))

    @classmethod
    def script(cls, case: Case, ending: str = "") -> str:
        return launch_script(kernel_of(case))

    def close(self) -> None:
        self._gpu.close()
        self._cpus.close()
        shutil.rmtree(self._cache, ignore_errors=True)

    def _launch(self, case: KernelCase, request: Request, against: Path | None) -> LaunchReport:
        job: LaunchJob = {
            **self._job(case, request),
            "do": "launch",
            "runs": max(launch_of(case).tries, request.repeat),
            "against": str(against) if against else None,
        }
        return self._gpu.ask(job, LaunchReport)

    def _interpret(self, case: KernelCase, request: Request, to: Path, against: Path | None = None) -> LaunchReport:
        job: InterpretJob = {
            **self._job(case, replace(request, timeout=_COMPILE_SECONDS)),
            "do": "interpret",
            "results": str(to),
            "against": str(against) if against else None,
        }
        return self._cpus.ask(job, LaunchReport)

    def _compiler(self) -> CompileRunner:
        """It needs neither torch nor a GPU."""
        return CompileRunner(self.sample, self.toolchain, Limits(_COMPILE_SECONDS))

    def _job(self, case: KernelCase, request: Request) -> ScriptJob:
        script = request.script or self.script(case)
        return {
            "script": script,
            "environment": environment_in(script, case),
            "target": target_spec(case.target),
            "cache": str(self._cache),
            "timeout": self.limited(request)["timeout"],
        }


def why_not_here(case: KernelCase) -> str | None:
    if not machine_has_gpu():
        return f"this failure shows only when the kernel runs, which needs a {case.target} GPU"
    paths = (buffer.details.strip("'") for buffer in launch_of(case).buffers if buffer.fill == "recorded")
    if missing := [path for path in paths if not path.startswith("/")]:
        return f"it needs tensor contents that the bundle leaves out ({', '.join(missing)})"
    return None


def diagnose_launch(report: LaunchReport, case: KernelCase) -> Outcome:
    """Only the launch under test can be the failure: trouble under the control, or before it, leaves us not knowing."""
    launch = launch_of(case)
    if report.wrong is not None:
        if report.unsteady and launch.control not in (None, REPEAT):
            return Outcome(unknown="two launches under the control give different results")
        failure = Failure(Kind.MISMATCH, STAGE, f"{launch.complaint}.") if report.wrong else None
        return Outcome(failure, facts=Facts(wrong_rate=report.rate))
    fault = FAULT.search((report.error or "") + report.output)
    if report.phase == "launch":
        if report.stopped == "timeout":
            return Outcome(Failure(Kind.HANG, STAGE), facts=Facts(timed_out=True))
        if fault and not report.stopped:
            return Outcome(Failure(Kind.DEVICE, STAGE, fault[0]))
    where = "under the control, " if report.phase == "control" else ""
    return Outcome(unknown=where + (fault[0] if fault else report.trouble))
