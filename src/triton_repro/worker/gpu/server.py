"""Imports torch and Triton once, and forks for each job. A fork that launches lives on until a fault spoils it."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import os
import signal
import time
import warnings
from typing import TYPE_CHECKING, Any

from ..shared import about
from ..shared.channel import Channel
from ..shared.forks import Fork

if TYPE_CHECKING:
    from ..protocol.gpu import GpuJob, GpuReport

_SETUP_SECONDS = 300.0  # for a context, the data and a compile that missed the cache
_GRACE_SECONDS = 0.3  # a cancelled launch may still end by itself, which saves its context
_OUTPUT_KEPT = 4096


def main(scratch: str) -> None:
    channel: Channel[GpuJob, GpuReport] = Channel()
    warnings.simplefilter("ignore")
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"  # the wait for a kernel is what we time
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads of NumPy's would use up an audit's CPU time
    try:
        from . import jobs  # here, since it imports torch, which may fail

        triton = about.describe()
        jobs.warm_up()
    except Exception as error:
        channel.send_start_error(error)
        return
    channel.send(triton)
    child = None
    while True:
        job = channel.receive_job()
        on_gpu = job["do"] == "launch"
        child = child or _Child(scratch, on_gpu=on_gpu)
        report = child.run(job, channel)
        if not report.get("reusable"):
            report.update(child.end())
            # A new child makes its GPU context while the next candidate compiles.
            child = _Child(scratch, on_gpu=True) if on_gpu else None
        channel.send(report)


class _Child:
    """A fork that takes jobs over a pipe. It may outlive a job, so we wait for its messages, and not for its end."""

    def __init__(self, scratch: str, *, on_gpu: bool) -> None:
        from . import jobs

        self._on_gpu = on_gpu
        self._pipe, childs_end = multiprocessing.connection.Pipe()
        output = os.path.join(scratch, "output")
        self._fork = Fork(lambda: jobs.serve(childs_end, scratch, on_gpu=on_gpu), output, own_group=True)
        childs_end.close()

    def run(self, job: GpuJob, channel: Channel[GpuJob, GpuReport]) -> GpuReport:
        """Send a job, and add up the parts of its report until it is done, the child dies or its time is over."""
        report: GpuReport = {"stopped": None, "signal": None, "phase": None}
        last_heard = time.monotonic()
        cancelled = False
        with contextlib.suppress(EOFError, OSError):  # it died
            self._pipe.send(job)
            while "done" not in report:
                deadline = last_heard + self._seconds_allowed(job, report, cancelled=cancelled)
                ready = self._wait(channel, deadline)
                if self._pipe in ready:
                    report.update(self._pipe.recv())
                    last_heard = time.monotonic()
                elif ready:
                    cancelled |= channel.receive_cancellation()
                else:
                    report["stopped"] = "cancelled" if cancelled else "timeout"
                    break
        return report

    def end(self) -> GpuReport:
        """Kill the child, and return what it printed and the signal that it died of, unless that was ours."""
        ended = self._fork.end()
        self._pipe.close()
        return {
            "signal": None if ended.signal == signal.SIGKILL else ended.signal,
            "output": self._fork.read_output(first=0, last=_OUTPUT_KEPT),
        }

    def _seconds_allowed(self, job: GpuJob, report: GpuReport, *, cancelled: bool) -> float:
        """Return how long the child may stay silent."""
        if self._on_gpu and not report["phase"]:  # no kernel is running
            return _SETUP_SECONDS
        if cancelled:
            return _GRACE_SECONDS if self._on_gpu else 0.0
        return job["timeout"]

    def _wait(self, channel: Channel[GpuJob, GpuReport], deadline: float) -> list[Any]:
        """Wait for a message from the child or the client, and return where there is one."""
        if channel.has_message():
            return [channel.input]
        sources: list[Any] = [self._pipe, channel.input]
        return multiprocessing.connection.wait(sources, max(0.0, deadline - time.monotonic()))
