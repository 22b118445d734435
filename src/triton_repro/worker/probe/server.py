"""Imports Triton once, then forks for each job that comes over the channel."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import shutil
import signal
import sys
import time
import traceback
import warnings
from typing import Any

from ..shared import about, compat
from ..shared.channel import Channel
from ..shared.journal import read_journal
from ..shared.usage import LimitWatch
from .jobs import run_job
from .observer import Observer
from .tracer import Tracer

_POLL_SECONDS = 0.05
_UNWIND_SECONDS = 5.0
_OUTPUT_KEPT = 256 * 1024  # from each end: the useful line comes before or after a dump
_OUR_OWN_BUG = 99
_ALL_THREADS = 0x40000000  # __WALL


class _WithoutTorch:
    """Triton imports torch when it can, which takes seconds and starts threads. A compile does not need it."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


class _Server:
    def __init__(self, channel: Channel, scratch: str, library: str) -> None:
        self._channel = channel
        self._scratch = scratch
        self._tracer = Tracer(library)
        self._observer = Observer()
        self._observer.install()
        self._child_event, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        while True:
            job = self._channel.receive()
            if job == "cancel":
                continue
            folder = os.path.join(self._scratch, "warm-up" if job.get("warm_up") else "job")
            shutil.rmtree(folder, ignore_errors=True)
            os.mkdir(folder)
            self._channel.send(self._warm_up(job, folder) if job.get("warm_up") else self._probe(job, folder))

    def _warm_up(self, job: dict[str, Any], folder: str) -> dict[str, Any]:
        """Compiles in this process, so that every fork starts with Triton's imports and tables in place."""
        threads = _thread_count()
        run_job(job, self._observer, folder)
        self._observer.types.watch("")
        gc.collect()  # an MLIR context keeps its threads until it is freed
        gc.freeze()
        return {"can_fork": _thread_count() <= threads}

    def _probe(self, job: dict[str, Any], folder: str) -> dict[str, Any]:
        output, journal = (os.path.join(folder, name) for name in ("output", "journal"))
        for path in (output, journal):
            open(path, "w").close()
        wait, go = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                os.close(go)
                self._become_child(output, folder)
                os.read(wait, 1)
                run_job(job, self._observer, folder)
                sys.stdout.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(_OUR_OWN_BUG)
        os.setpgid(pid, pid)
        self._tracer.attach(pid)
        os.close(wait)
        os.close(go)
        report = self._wait(pid, job, output)
        if report["exit_code"] == _OUR_OWN_BUG:
            report.update(stopped="server", reason=_read_ends(output).strip().rpartition("\n")[2])
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)  # a ptxas that it left running
        report.update(addresses=self._tracer.addresses(), output=_read_ends(output), facts=read_journal(journal))
        for step in [*report["facts"].get("steps", ()), report["facts"].get("step") or {}]:
            if "reproducer" in step:
                path = step.pop("reproducer")
                step["pipeline"] = step["pipeline"] or compat.pipeline_in_reproducer(path)
        return report

    def _become_child(self, output: str, folder: str) -> None:
        gc.disable()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._tracer.prepare_child()
        file = os.open(output, os.O_WRONLY | os.O_APPEND)
        os.dup2(file, 1)
        os.dup2(file, 2)
        os.chdir(folder)

    def _wait(self, pid: int, job: dict[str, Any], output: str) -> dict[str, Any]:
        """Follows the child to its end. `stopped` says why we killed it, if we did."""
        stopped = None
        checked = time.monotonic()
        watch, crashed_at = LimitWatch(pid, {"timeout": job["timeout"], "memory": job["memory"]}, [output]), None
        while True:
            thread, status, usage = os.wait4(-1, os.WNOHANG | _ALL_THREADS)
            if thread == pid and not os.WIFSTOPPED(status):
                number = self._tracer.fatal_signal or (os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0)
                return {
                    "stopped": None if self._tracer.fatal_signal else stopped,
                    "signal": number or None,
                    "exit_code": os.WEXITSTATUS(status) if os.WIFEXITED(status) else None,
                    "cpu_seconds": usage.ru_utime + usage.ru_stime,
                    "waited": job["timeout"] if stopped == "timeout" else usage.ru_utime + usage.ru_stime,
                }
            if thread:
                if os.WIFSTOPPED(status) and not self._tracer.on_stop(thread, status):
                    os.kill(pid, signal.SIGKILL)
                continue
            if self._interrupted():
                stopped = stopped or "cancelled"
            now = time.monotonic()
            if now - checked >= _POLL_SECONDS:
                checked = now
                crashed_at = crashed_at or (now if self._tracer.fatal_signal else None)
                stuck_unwinding = now - (crashed_at or now) > _UNWIND_SECONDS
                stopped = stopped or ("timeout" if stuck_unwinding else watch.passed_limit())
            if stopped:
                os.kill(pid, signal.SIGKILL)

    def _interrupted(self) -> bool:
        """Sleeps until the child changes state, the client cancels, or it is time to look at the limits."""
        if not self._channel.has_message():
            ready = select.select([self._child_event, self._channel.input], [], [], _POLL_SECONDS)[0]
            if self._child_event in ready:
                os.read(self._child_event, 4096)
            if self._channel.input not in ready:
                return False
        return bool(self._channel.receive() == "cancel")


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def _read_ends(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(_OUTPUT_KEPT)
        file.seek(max(file.tell(), os.path.getsize(path) - _OUTPUT_KEPT))
        return (data + file.read()).decode(errors="replace")


def _import_triton() -> dict[str, Any]:
    blocker = _WithoutTorch()
    sys.meta_path.insert(0, blocker)
    try:
        return about.describe()
    except ImportError:  # some forks cannot do without
        sys.meta_path.remove(blocker)
        return about.describe()


def main(scratch: str) -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    try:
        triton = _import_triton()
        server = _Server(channel, scratch, triton["library"])
    except Exception as error:
        channel.send({"error": f"{type(error).__name__}: {error}"})
        return
    channel.send(triton)
    server.serve()
