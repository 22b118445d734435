"""A set of fork servers (worker/shared/channel.py has their end), in which one that dies is replaced."""

from __future__ import annotations

import contextlib
import functools
import json
import queue
import shutil
import signal
import subprocess
import threading
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from triton_repro import worker
from triton_repro.model.codec import Json, convert
from triton_repro.model.errors import BrokenToolchain, ReproError
from triton_repro.model.toolchain import Toolchain, TritonInfo, without_working_folder
from triton_repro.runners.runner import ATTEMPTS, Report
from triton_repro.system import processes
from triton_repro.system.files import new_scratch_folder, read_tail, require_space
from triton_repro.system.tasks import check_cancelled, in_parallel, on_cancel, retry, unlimited_task
from triton_repro.system.text import last_line
from triton_repro.worker.protocol import CANCEL
from triton_repro.worker.protocol.probe import ProbeJob

if TYPE_CHECKING:
    from triton_repro.worker.protocol.gpu import GpuJob

R = TypeVar("R", bound=Report)

BOOT = Path(worker.__file__).with_name("boot.py")


class _Died(Exception):
    """The server ended before it answered."""


class ServerPool:
    """Gives each job to a server that is idle."""

    def __init__(
        self, toolchain: Toolchain, module: str, size: int, warm_up: ProbeJob | None = None, *, eager: bool = True
    ) -> None:
        """Start `size` servers of this module of the worker. Unless `eager`, each starts only when a job needs it."""
        self._toolchain = toolchain
        self._module = module
        self._warm_up = warm_up
        self._idle: queue.Queue[_Server | None] = queue.Queue()  # None: a place for one that is yet to start
        self._servers: set[_Server] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._triton: Future[TritonInfo] = Future()
        start_now = size if eager else 0
        for _ in range(size - start_now):
            self._idle.put(None)
        # One core is left to the user's program, which most often runs meanwhile.
        at_once = max(1, size - 1)
        # If the budget could end a runner's constructor, nobody would close the pools that it has made already.
        self._starting = unlimited_task(lambda: list(in_parallel(self._fill_a_place, range(start_now), at_once)))

    @property
    def triton(self) -> TritonInfo:
        return self._triton.result()

    def wait_until_started(self) -> None:
        self._starting.ready(threading.TIMEOUT_MAX)

    def ask(self, job: ProbeJob | GpuJob, model: type[R]) -> R:
        """Run the job and return its report. Try again if the machine, and not the case, ended the run."""
        return retry(lambda: self._ask_once(job, model), lambda report: report.is_about_the_case, ATTEMPTS)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            servers = list(self._servers)
        for server in servers:
            server.kill()
        for server in servers:
            self._drop(server)

    def _ask_once(self, job: ProbeJob | GpuJob, model: type[R]) -> R:
        check_cancelled()
        server = self._idle.get()
        is_busy = False
        try:
            server = server or self._start()
            check_cancelled()
            is_busy = True
            server.send(job)
            with on_cancel(functools.partial(server.send, CANCEL)):
                report = server.receive()
                is_busy = False
            return convert(report, model)
        except _Died as died:
            return model(stopped="server", reason=str(died))
        finally:
            if server and is_busy:  # its late report would be taken for the next job's
                self._drop(server)
            self._idle.put(None if is_busy else server)

    def _fill_a_place(self, _: int) -> None:
        server = None
        try:
            server = self._start()
        except (ReproError, OSError, _Died) as error:
            with contextlib.suppress(InvalidStateError):
                self._triton.set_exception(error)
        finally:
            self._idle.put(server)

    def _start(self, attempts: int = ATTEMPTS) -> _Server:
        """Start a server, and warm it up where that is safe."""
        with self._lock:
            if self._closed:
                raise _Died("the pool is closed")
            server = _Server(self._toolchain, self._module)
            self._servers.add(server)
        try:
            with contextlib.suppress(InvalidStateError):  # another server has said so already
                self._triton.set_result(server.greet())
        except (ReproError, OSError):
            self._drop(server)
            if server.was_killed and attempts > 1:  # which says nothing of the Triton that it was importing
                return self._start(attempts - 1)
            raise
        if self._warm_up is None:
            return server
        with contextlib.suppress(_Died):
            server.send({**self._warm_up, "warm_up": True})
            if server.receive()["can_fork"]:
                return server
        # This Triton crashes on any kernel, or leaves threads that make a fork unsafe: go on without warming.
        self._warm_up = None
        self._drop(server)
        return self._start()

    def _drop(self, server: _Server) -> None:
        server.close()
        with self._lock:
            self._servers.discard(server)


class _Server:
    """One process that has imported Triton. Messages both ways are lines of JSON."""

    def __init__(self, toolchain: Toolchain, server: str) -> None:
        self._toolchain = toolchain
        self._scratch = new_scratch_folder()
        self.was_killed = False  # from outside, as it started
        self._writing = threading.Lock()
        # One hash seed makes older front ends, which iterate over sets, emit the same IR every time.
        env = {"PYTHONHASHSEED": "0", **toolchain.environment(self._scratch), "TMPDIR": str(self._scratch)}
        env = without_working_folder(env)
        with (self._scratch / "log").open("wb") as log:
            self._guard = processes.start(
                [toolchain.python, str(BOOT), server, str(self._scratch)],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def greet(self) -> TritonInfo:
        """Wait for the server's first message, which says what Triton it has imported."""
        try:
            hello = self.receive()
        except _Died as died:
            hello = {"error": str(died)}
            self.was_killed = -self._guard.process.wait() in (signal.SIGKILL, signal.SIGTERM)
        if "error" in hello:
            raise BrokenToolchain(self._explain(hello["error"]), quoted=hello["error"])
        return TritonInfo(**{**hello, "folder": Path(hello["folder"]), "library": Path(hello["library"])})

    def send(self, message: ProbeJob | GpuJob | str) -> None:
        stdin = self._guard.process.stdin
        assert stdin is not None
        with self._writing, contextlib.suppress(OSError, ValueError):  # `receive` reports a dead server
            stdin.write(json.dumps(message).encode() + b"\n")
            stdin.flush()

    def receive(self) -> Json:
        stdout = self._guard.process.stdout
        assert stdout is not None
        try:  # a sitecustomize may print before we can stop it
            line = next((line for line in stdout if line.startswith(b'{"') and line[-1:] == b"\n"), b"")
        except ValueError:
            raise _Died("the pool is closed") from None
        require_space(self._scratch)
        if line:
            message: Json = json.loads(line)
            return message
        last_words = last_line(read_tail(self._scratch / "log"))
        raise _Died(last_words or f"the process ended with status {self._guard.process.wait()}")

    def kill(self) -> None:
        self._guard.kill()

    def close(self) -> None:
        self._guard.close()
        for pipe in (self._guard.process.stdin, self._guard.process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _explain(self, error: str) -> str:
        python = self._toolchain.python
        if error.endswith("No module named 'triton'"):
            return (
                f"{python} has no Triton.\n"
                "Name the interpreter that has it with --python EXE, or a release with --triton VERSION."
            )
        where = f" from {self._toolchain.folders[0]}" if self._toolchain.folders else ""
        return (
            f"Triton{where} does not import in {python}: {error}\n"
            "Fix that installation, or choose another with --python EXE or --triton VERSION."
        )
