"""Reads what the GPU server reports of a job."""

import re
import signal
from collections.abc import Sequence

from triton_repro.gpu.flaws import Audit
from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.variation import REPEAT
from triton_repro.runners.runner import Report

# What the driver says when a kernel faults. torch and Triton wrap it in words of their own.
MISALIGNED_ADDRESS = "misaligned address"
FAILED_ASSERTION = "device-side assert"
_FAULTS = (
    MISALIGNED_ADDRESS,
    FAILED_ASSERTION,
    "illegal memory access",
    "illegal instruction",
    "unspecified launch failure",
    "hardware stack error",
    "invalid program counter",
    "operation not supported on global/shared address space",
    "launch timed out",
    "tensor memory not completely freed",
    "Memory access fault by GPU",
)
FAULT = re.compile("|".join(_FAULTS))

_LONGEST_LINE = 300


class LaunchReport(Report):
    """worker/protocol/gpu.py explains the fields."""

    error: str | None = None
    phase: str | None = None
    types: Sequence[Sequence[object]] | None = None
    wrong: Sequence[str] | None = None
    buffers: Sequence[str] = ()
    launch_seconds: float | None = None
    rate: float = 0.0
    unsteady: bool = False
    share: float = 0.0
    audit: Audit | None = None
    ptx: str | None = None

    @property
    def trouble(self) -> str:
        """Say why the job did not end as planned."""
        if self.stopped == "timeout":
            return self.reason or "it took too long"
        if self.stopped:
            return self.reason or self.stopped
        if self.signal:
            return f"the process died of {signal.Signals(self.signal).name}"
        lines = (self.error or self.output).strip().splitlines()
        if not lines:
            return "the process ended with no message"
        line = lines[0] if self.error else lines[-1]
        return line[:_LONGEST_LINE]


def outcome_of(report: LaunchReport, case: KernelCase) -> Outcome:
    """Read the report of a launch. Trouble under the control, or before the launch, is no failure of the case."""
    if report.wrong is not None:
        return _outcome_of_comparing(report, case)
    fault = FAULT.search((report.error or "") + report.output)
    if report.phase == "launch":
        if report.stopped == "timeout":
            return Outcome(Failure(Kind.HANG, STAGE), facts=Facts(timed_out=True))
        if fault and not report.stopped:
            return Outcome(Failure(Kind.DEVICE, STAGE, fault[0]))
    trouble = fault[0] if fault else report.trouble
    if report.phase == "control":
        trouble = f"under the control, {trouble}"
    return Outcome(unknown=trouble)


def _outcome_of_comparing(report: LaunchReport, case: KernelCase) -> Outcome:
    """Read the report of launches that ran to their end."""
    launch = launch_of(case)
    if report.unsteady and launch.control not in (None, REPEAT):
        return Outcome(unknown="two launches under the control give different results")
    failure = Failure(Kind.MISMATCH, STAGE, f"{launch.complaint}.") if report.wrong else None
    return Outcome(failure, facts=Facts(wrong_rate=report.rate))
