"""Compiles each Case in a fork of a server that has imported Triton."""

import contextlib
from dataclasses import replace

from triton_repro.model.case import Case, IrCase, KernelCase, Target, kernel_of
from triton_repro.model.failure import Failure
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.runners.diagnosis import diagnose, killer_of_ptxas
from triton_repro.runners.ir_diagnosis import diagnose_ir
from triton_repro.runners.runner import PLAIN, Limits, Report, Request, Runner, environment_in
from triton_repro.runners.scripts.ir import ir_script
from triton_repro.runners.scripts.kernel import kernel_script, source_offset
from triton_repro.runners.scripts.named_passes import for_target
from triton_repro.runners.servers import ServerPool
from triton_repro.runners.symbols import with_symbols
from triton_repro.runners.trace import TEXT_LIMIT, Trace
from triton_repro.system.tasks import Task
from triton_repro.worker.protocol.probe import ProbeJob, StopAfter

_FOLDERS_OF_A_LAUNCH = ("triton/runtime/", "triton/compiler/", "triton/backends/")

# Touches the parts of the front end that most kernels use, and nothing that is known to break a back end.
_SIMPLE_KERNEL = """\
import triton
import triton.language as tl


@triton.jit
def warm_up(p, n):
    x = tl.zeros([16], tl.float32)
    for i in range(n):
        x += tl.load(p + tl.arange(0, 16))
    tl.store(p + tl.arange(0, 16), x)
"""


def simple_case(target: Target) -> KernelCase:
    """Return a kernel that every working Triton compiles."""
    return KernelCase(_SIMPLE_KERNEL, "warm_up", (("p", "Pointer('float32')"), ("n", "2")), (), (), target)


class _CompileReport(Report):
    @property
    def is_about_the_case(self) -> bool:
        return super().is_about_the_case and not killer_of_ptxas(self)


class CompileRunner(Runner):
    def __init__(self, sample: Case, toolchain: Toolchain, limits: Limits, jobs: int | None = None) -> None:
        super().__init__(sample, toolchain, limits, jobs)
        warm_up = self._job(simple_case(sample.target), Request(types=True)) if jobs else None
        self._ahead: list[tuple[ProbeJob, Task[_CompileReport]]] = []
        self._servers = ServerPool(toolchain, "probe.server", self.jobs, warm_up)

    @property
    def triton(self) -> TritonInfo:
        return self._servers.triton

    def wait_until_started(self) -> None:
        self._servers.wait_until_started()

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        job = self._job(case, request)
        ahead = self._take_ahead(job)
        report = ahead.result() if ahead else self._servers.ask(job, _CompileReport)
        self.probes += 1
        if isinstance(case, IrCase):
            return diagnose_ir(report, case.stage)
        outcome = diagnose(report)
        if outcome.failure is None:
            return outcome
        if _is_our_scripts_error(report.facts):
            unknown = Outcome.no_answer(
                "our copy of the kernel does not load with this Triton", outcome.failure.message
            )
            return replace(unknown, facts=replace(outcome.facts, copy_is_faulty=True))
        line = _source_line(kernel_of(case), outcome.failure, report.facts)
        return replace(outcome, failure=replace(outcome.failure, line=line))

    def run_ahead(self, case: Case, request: Request) -> None:
        self._take_ahead(None)
        job = self._job(case, request)
        self._ahead.append((job, Task(self._servers.ask, job, _CompileReport)))

    def trace(self, case: Case, timeout: float | None = None) -> Trace:
        return Trace.of(case, self.run(case, Request(timeout, detail=True, dump=TEXT_LIMIT)))

    @classmethod
    def script(cls, case: Case, ending: str = "") -> str:
        return ir_script(case, ending) if isinstance(case, IrCase) else kernel_script(kernel_of(case), ending)

    def pipeline(self, case: IrCase, traced: Trace) -> tuple[str, ...]:
        return for_target(case.passes, case.target) if case.by_name else super().pipeline(case, traced)

    def with_symbols(self, outcome: Outcome) -> Outcome:
        return replace(outcome, failure=outcome.failure and with_symbols(outcome.failure, self.triton.library))

    def close(self) -> None:
        self._servers.close()

    def _take_ahead(self, job: ProbeJob | None) -> Task[_CompileReport] | None:
        """Return the run that was started ahead, if it is of this job. Cancel it if not."""
        with contextlib.suppress(IndexError):
            guess, task = self._ahead.pop()
            if guess == job:
                return task
            task.cancel()
        return None

    def _job(self, case: Case, request: Request) -> ProbeJob:
        script = request.script or self.script(case)
        stage = case.stage if isinstance(case, IrCase) and case.by_name else None
        stop_after = None
        if stop := request.stop_after:
            stop_after = StopAfter(
                stage=stop.stage, binding=stop.binding, occurrence=stop.occurrence, once_allocated=stop.once_allocated
            )
        return {
            **self.limited(request),
            "script": script,
            "environment": environment_in(script, case),
            "stage": stage,
            "stop_after": stop_after,
            "known_ir": None if request.known_ir is None else list(request.known_ir),
            "types": request.types,
            "detail": request.detail,
            "dump": request.dump,
            "show": request.show,
            "measure": list(request.measure),
            "warm_up": False,
        }


def _is_our_scripts_error(facts: Facts) -> bool:
    """Tell whether an error comes from how we wrote the kernel's constants and arguments, and not from the kernel.

    All that runs before the launch is our spelling, but for the imports, which the user's program needs too.
    """
    if facts.stage or not facts.exception:
        return False
    error = facts.exception[0]
    if "ImportError" in error.types:
        return False
    is_in_the_launch = any(place.startswith(_FOLDERS_OF_A_LAUNCH) for _, place, _ in error.frames)
    reads_the_kernel = any(function.startswith("visit") for function, _, _ in error.frames)
    stand_in_lacks_something = "AttributeError" in error.types and not reads_the_kernel
    return stand_in_lacks_something or not is_in_the_launch


def _source_line(case: KernelCase, failure: Failure, facts: Facts) -> int | None:
    """Return the line of `case.source` at which the compile failed, if that is known."""
    if facts.failed_at:
        function, line = facts.failed_at
        starts = (index for index, text in enumerate(case.source.split("\n")) if text.startswith(f"def {function}("))
        return next((start + line for start in starts), None)
    return failure.line and failure.line - source_offset(case)
