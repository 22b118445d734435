"""Imports Triton once, then forks for each job that comes over the channel."""

from __future__ import annotations

import gc
import os
import shutil
import sys
import warnings
from typing import TYPE_CHECKING, Any

from ..shared import about, compat
from ..shared.channel import Channel
from ..shared.forks import WORK_RAISED, Exit, Fork
from ..shared.journal import read_journal
from .jobs import JOURNAL_FILE, run_job
from .memory import release_unused_pages
from .observer import Observer
from .tracer import Tracer
from .waiter import TracingWaiter

if TYPE_CHECKING:
    from ..protocol.common import TritonDescription
    from ..protocol.probe import CompileFacts, CompileReport, ProbeJob, WarmUpReport

_OUTPUT_KEPT = 256 * 1024  # from each end: the useful line comes before or after a dump


def main(scratch: str) -> None:
    channel: Channel[ProbeJob, CompileReport | WarmUpReport] = Channel()
    warnings.simplefilter("ignore")
    gc.disable()  # imports leave little garbage, and looking for it is slow
    try:
        triton = _import_triton()
        server = _Server(channel, scratch, triton["library"])
    except Exception as error:
        channel.send_start_error(error)
        return
    gc.freeze()
    gc.enable()
    channel.send(triton)
    release_unused_pages(triton["library"])
    while True:
        job = channel.receive_job()
        channel.send(server.warm_up(job) if job["warm_up"] else server.probe(job))


class _Server:
    def __init__(self, channel: Channel[Any, Any], scratch: str, library: str) -> None:
        self._scratch = scratch
        self._library = library
        self._tracer = Tracer(library)
        self._observer = Observer()
        self._observer.install()
        self._waiter = TracingWaiter(self._tracer, channel)

    def warm_up(self, job: ProbeJob) -> WarmUpReport:
        """Compile in this process, so that every fork starts with Triton's imports and tables in place."""
        threads = _thread_count()
        run_job(job, self._observer, self._empty_folder("warm-up"))
        self._observer.types.watch("")
        gc.collect()  # an MLIR context keeps its threads until it is freed
        gc.freeze()
        release_unused_pages(self._library)
        return {"can_fork": _thread_count() <= threads}

    def probe(self, job: ProbeJob) -> CompileReport:
        """Compile in a traced fork."""
        folder = self._empty_folder("job")
        journal = os.path.join(folder, JOURNAL_FILE)
        open(journal, "w").close()  # the child may die before it makes one
        fork = self._start(job, folder)
        ended = fork.follow(job, self._waiter)
        fork.kill_group()
        report = self._report(job, ended, fork.read_output(first=_OUTPUT_KEPT, last=_OUTPUT_KEPT))
        report["facts"] = read_journal(journal)
        _fill_in_pipelines(report["facts"])
        return report

    def _empty_folder(self, name: str) -> str:
        folder = os.path.join(self._scratch, name)
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        return folder

    def _start(self, job: ProbeJob, folder: str) -> Fork:
        read_end, write_end = os.pipe()  # the child waits until this is closed, so that it never runs untraced

        def work() -> None:
            os.close(write_end)
            gc.disable()
            self._waiter.prepare_child()
            os.chdir(folder)
            os.read(read_end, 1)
            run_job(job, self._observer, folder)
            sys.stdout.flush()

        fork = Fork(work, os.path.join(folder, "output"), own_group=True)
        self._waiter.attach(fork)
        os.close(read_end)
        os.close(write_end)
        return fork

    def _report(self, job: ProbeJob, ended: Exit, output: str) -> CompileReport:
        crash = self._tracer.fatal_signal  # it counts, even if we killed the child afterwards
        report: CompileReport = {
            "stopped": None if crash else ended.stopped,
            "signal": crash or ended.signal,
            "exit_code": ended.code,
            "cpu_seconds": ended.cpu_seconds,
            "waited": job["timeout"] if ended.stopped == "timeout" else ended.cpu_seconds,
            "addresses": self._tracer.addresses(),
            "output": output,
        }
        if ended.code == WORK_RAISED:  # a bug of ours
            report["stopped"] = "server"
            report["reason"] = output.strip().rpartition("\n")[2]
        return report


def _fill_in_pipelines(facts: CompileFacts) -> None:
    """Read each pass from its reproducer file, where the bindings could not write it as text."""
    steps = list(facts.get("steps", ()))
    if running := facts.get("step"):
        steps.append(running)
    for step in steps:
        if "reproducer" in step:
            path = step.pop("reproducer")
            step["pipeline"] = step["pipeline"] or compat.pipeline_in_reproducer(path)


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


class _WithoutTorch:
    """Triton imports torch when it can, which takes seconds and starts threads. A compile does not need it."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def _import_triton() -> TritonDescription:
    blocker = _WithoutTorch()
    sys.meta_path.insert(0, blocker)
    try:
        return about.describe()
    except ImportError:  # some forks cannot do without
        sys.meta_path.remove(blocker)
        return about.describe()
