"""Runs cases that have a Launch. Many processes compile and audit; one holds the GPU."""

import contextlib
import functools
import itertools
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from triton_repro.gpu.buffers import as_compile, buffers_in
from triton_repro.gpu.flaws import Audit
from triton_repro.gpu.reports import LaunchReport, outcome_of
from triton_repro.gpu.script import launch_offset, launch_script, variable_names
from triton_repro.gpu.tensors import files_left_out, total_bytes
from triton_repro.lang.ir.debug_info import without_debug_info
from triton_repro.model.case import Case, KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.settings import LAUNCH_TIMEOUT
from triton_repro.model.targets import machine_has_gpu
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.model.variation import INTERPRETER
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.messages import target_spec
from triton_repro.runners.runner import PLAIN, Limits, Request, Runner, environment_in
from triton_repro.runners.servers import ServerPool
from triton_repro.runners.trace import Trace
from triton_repro.system.files import new_scratch_folder
from triton_repro.toolchains.bytecode import SharingBytecode
from triton_repro.worker.protocol.gpu import AuditJob, CompileJob, InterpretJob, LaunchJob, LeadSettings, ScriptJob

_COMPILE_SECONDS = 60.0
# A guess is given up after so many seconds, or so many times the slowest real compile if that is longer.
_GUESS_SECONDS = 8.0
_GUESS_MARGIN = 4
_SERVER_BYTES = 600 << 20  # each process holds torch
_COPIES_IN_AN_AUDIT = 4  # of the tensors: two for each of the interpreter's two runs
_SHORT_WAIT = 1.0


class GpuRunner(Runner):
    default_timeout = LAUNCH_TIMEOUT
    limits_memory = False
    success = "the launch is right"

    def __init__(self, sample: Case, toolchain: Toolchain, limits: Limits, jobs: int | None = None) -> None:
        toolchain = SharingBytecode(**vars(toolchain))
        self.processes = _as_many_as_fit(jobs or 1, _SERVER_BYTES)
        # A candidate keeps four processes busy, and half of those that reach the GPU win: few should run ahead.
        super().__init__(sample, toolchain, limits, max(1, (self.processes + 2) // 4))
        self._audit_slots = threading.Semaphore(self.processes)
        self._cache = new_scratch_folder()  # what one process compiles, another finds here
        self._file_numbers = itertools.count()
        self._slowest_compile = 0.0
        self._gpu = ServerPool(toolchain, "gpu.server", 1, eager=machine_has_gpu())
        self._cpus = ServerPool(toolchain, "gpu.server", self.processes, eager=machine_has_gpu())

    @functools.cached_property
    def triton(self) -> TritonInfo:
        with self._compiler() as compiler:
            return compiler.triton

    def make_room_for(self, cases: Sequence[KernelCase]) -> None:
        """Allow only as many audits at once as there is memory for, with the largest of these launches."""
        bytes_each = _COPIES_IN_AN_AUDIT * max(map(total_bytes, cases), default=0)
        self._audit_slots = threading.Semaphore(_as_many_as_fit(self.processes, bytes_each))

    def short_wait(self, scale: float = 1) -> float:
        """Return the seconds to wait for a launch that ends at once or never."""
        return min(self.limits.timeout, scale * _SHORT_WAIT)

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        """Compile the case, and then launch it."""
        case = kernel_of(case)
        if reason := why_not_here(case):
            return Outcome(unknown=reason)
        compiled = self.compile(case, request)
        return self.launch(case, request) if compiled.passed else compiled

    def compile(self, case: KernelCase, request: Request = PLAIN, *, is_a_guess: bool = False) -> Outcome:
        """Compile on a CPU. A guess is given up far sooner: with a warp or two fewer, a large tile can take minutes."""
        self.probes += 1
        started = time.monotonic()
        timeout = max(self.limits.timeout, _COMPILE_SECONDS)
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
        """Return the case's PTX without paths, or None if it does not compile."""
        job: CompileJob = {**self._job(case, Request(_COMPILE_SECONDS)), "do": "compile", "ptx": True}
        text = self._cpus.ask(job, LaunchReport).ptx
        return without_debug_info(text) if text else None

    def launch(self, case: KernelCase, request: Request = PLAIN, against: Path | None = None) -> Outcome:
        """Launch on the GPU. `against` holds an audit's results, which then take the place of the control's."""
        if against or launch_of(case).control != INTERPRETER:
            return outcome_of(self._launch(case, request, against), case)
        with self.results_file() as results:
            interpreted = self._interpret(case, request, results)
            if interpreted.wrong is None:
                return Outcome(unknown=f"Triton's interpreter cannot run it: {interpreted.trouble}")
            return outcome_of(self._launch(case, request, results), case)

    def share_that_differs(self, case: KernelCase) -> float | None:
        """Launch, and return the share of elements that differ from the control's, in the worst buffer."""
        report = self._launch(case, PLAIN, None)
        if report.wrong is None or outcome_of(report, case).unknown:
            return None
        return report.share

    def parameters_that_differ(self, case: KernelCase, repeat: int) -> list[str]:
        """Launch so often, and name the parameters whose buffers have differed from the control's.

        Name none if such a buffer belongs to no parameter, since only a table of addresses points to it.
        """
        differing = self._launch(case, Request(repeat=repeat), None).buffers
        buffers = {buffer for buffer, name in variable_names(case).items() if name in differing}
        passed = {parameter: buffers_in(text) for parameter, text in case.arguments}
        if buffers.difference(*passed.values()):
            return []
        return [parameter for parameter, its_buffers in passed.items() if buffers.intersection(its_buffers)]

    def seconds_of(self, case: KernelCase) -> float | None:
        """Return how long the kernel takes on the GPU, or None if that cannot be measured."""
        return self._launch(with_launch(case, control=None, tries=1), PLAIN, None, timed=True).launch_seconds

    def interprets_alike(self, case: KernelCase, audited: Path) -> bool:
        """Return whether the script's interpreter gives an audit's results. An audit fixes more of its faults."""
        with self.results_file() as results:
            return self._interpret(case, PLAIN, results, audited).wrong == []

    def audit(
        self,
        case: KernelCase,
        seconds: float,
        first: tuple[int, ...],
        results: Path | None,
        leads: LeadSettings | None = None,
    ) -> Audit:
        """Run the launch in the interpreter, for so much CPU time. Lines are counted in `case.source`."""
        request = Request(timeout=60 + 10 * seconds)  # the clock on the wall allows for a busy machine
        job: AuditJob = {
            **self._job(case, request),
            "do": "audit",
            "source": case.source,
            "offset": launch_offset(case),
            "seconds": seconds,
            "first": first,
            "results": str(results) if results else None,
            "leads": leads,
        }
        with self._audit_slots:
            report = self._cpus.ask(job, LaunchReport)
        return report.audit or Audit(gave_up=report.trouble)

    @contextlib.contextmanager
    def results_file(self) -> Iterator[Path]:
        """Name a file for the interpreter's results, and delete it afterwards."""
        path = self._cache / f"results-{next(self._file_numbers)}"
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

    def _launch(self, case: KernelCase, request: Request, against: Path | None, *, timed: bool = False) -> LaunchReport:
        job: LaunchJob = {
            **self._job(case, request),
            "do": "launch",
            "runs": max(launch_of(case).tries, request.repeat),
            "timed": timed,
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
        """Make a runner for the same Triton that needs neither torch nor a GPU."""
        return CompileRunner(self.sample, self.toolchain, Limits(_COMPILE_SECONDS))

    def _job(self, case: KernelCase, request: Request) -> ScriptJob:
        script = request.script or self.script(case)
        return {
            "script": script,
            "environment": environment_in(script, case),
            "target": target_spec(case.target),
            "cache": str(self._cache),
            "timeout": self.limited(request)["timeout"],
            "tolerance": launch_of(case).tolerance,
        }


def why_not_here(case: KernelCase) -> str | None:
    """Say why this machine cannot launch the case, or return None if it can."""
    if not machine_has_gpu():
        return f"this failure shows only when the kernel runs, which needs a {case.target} GPU"
    if missing := files_left_out(case):
        return f"it needs tensor contents that the bundle leaves out ({', '.join(missing)})"
    return None


def _as_many_as_fit(wanted: int, bytes_each: int) -> int:
    """Return how many of `wanted` things fit in the free memory, but at least 1."""
    room: int = psutil.virtual_memory().available // max(1, bytes_each)
    return max(1, min(wanted, room))
