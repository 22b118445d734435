"""Imports torch and Triton once, and forks for each job. A fork that launches lives on until a fault spoils it."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import os
import signal
import time
import traceback
import warnings
from typing import Any

from ..shared import about
from ..shared.channel import Channel

_SETUP_SECONDS = 300.0  # for a context, the data and a compile that missed the cache
_GRACE_SECONDS = 0.3  # a cancelled launch may still end by itself, which saves its context
_OUTPUT_KEPT = 4096


class _Child:
    def __init__(self, scratch: str, on_gpu: bool) -> None:
        from . import jobs

        self.on_gpu = on_gpu
        self._output = os.path.join(scratch, "output")
        output = os.open(self._output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        self.pipe, theirs = multiprocessing.connection.Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setpgid(0, 0)
                os.dup2(output, 1)
                os.dup2(output, 2)
                jobs.serve(theirs, scratch, on_gpu)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()
        os.close(output)

    def end(self) -> dict[str, Any]:
        os.kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)  # a ptxas that it left running
        status = os.waitpid(self._pid, 0)[1]
        self.pipe.close()
        number = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        with open(self._output, "rb") as file:
            file.seek(max(0, os.path.getsize(self._output) - _OUTPUT_KEPT))
            output = file.read().decode(errors="replace")
        return {"signal": None if number == signal.SIGKILL else number, "output": output}


def _follow(child: _Child, job: dict[str, Any], channel: Channel) -> dict[str, Any]:
    """The child's report, with the phase that it had reached. `stopped` says why we gave up on it, if we did."""
    report: dict[str, Any] = {"stopped": None, "signal": None, "phase": None}
    since, cancelled = time.monotonic(), False
    with contextlib.suppress(EOFError, OSError):  # it died
        child.pipe.send(job)
        while "done" not in report:
            if child.on_gpu and not report["phase"]:
                allowed = _SETUP_SECONDS
            else:
                allowed = _GRACE_SECONDS * child.on_gpu if cancelled else job["timeout"]
            left = max(0.0, since + allowed - time.monotonic())
            sources: list[Any] = [child.pipe, channel.input]
            ready = [channel.input] if channel.has_message() else multiprocessing.connection.wait(sources, left)
            if child.pipe in ready:
                report.update(child.pipe.recv())
                since = time.monotonic()
            elif ready:
                cancelled |= channel.receive() == "cancel"
            else:
                return {**report, "stopped": "cancelled" if cancelled else "timeout"}
    return report


def main(scratch: str) -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"  # the wait for a kernel is what we time
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads of NumPy's would use up an audit's CPU time
    try:
        from . import jobs

        triton = about.describe()
        jobs.warm_up()
    except Exception as error:
        channel.send({"error": f"{type(error).__name__}: {error}"})
        return
    channel.send(triton)
    child = None
    while True:
        job = channel.receive()
        if job == "cancel":
            continue
        on_gpu = job["do"] == "launch"
        child = child or _Child(scratch, on_gpu)
        report = _follow(child, job, channel)
        if not report.get("reusable"):
            report.update(child.end())
            child = _Child(scratch, on_gpu) if on_gpu else None  # it makes its context while the next one compiles
        channel.send(report)
