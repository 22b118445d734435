"""Runs work in a forked child, so that a crash or a hang takes nothing else with it."""

from __future__ import annotations

import contextlib
import os
import signal
import time
import traceback
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from .usage import LimitWatch

if TYPE_CHECKING:
    from ..protocol.common import JobLimits
    from ..protocol.probe import StopReason

WORK_RAISED = 99  # the exit code of a child whose work let an exception out
LIMIT_CHECK_SECONDS = 0.05
_POLL_SECONDS = 0.02


class Exit(NamedTuple):
    """How a child ended."""

    signal: int | None
    code: int | None
    cpu_seconds: float
    stopped: StopReason | None = None  # why we killed it, if we did

    @classmethod
    def from_status(cls, status: int, cpu_seconds: float = 0.0) -> Exit:
        if os.WIFSIGNALED(status):
            return cls(os.WTERMSIG(status), None, cpu_seconds)
        return cls(None, os.WEXITSTATUS(status), cpu_seconds)


class Waiter:
    """How `Fork.follow` waits. This one only polls, which disturbs nothing in the user's program."""

    def poll(self, fork: Fork) -> Exit | None:
        """Return how the child ended, or None if it is still running."""
        try:
            pid, status = os.waitpid(fork.pid, os.WNOHANG)
        except ChildProcessError:  # the program may reap children by itself
            return Exit.from_status(0)
        return Exit.from_status(status) if pid else None

    def pause(self) -> StopReason | None:
        """Sleep until the next poll. Return a reason to kill the child, if one has come up."""
        time.sleep(_POLL_SECONDS)
        return None


class Fork:
    def __init__(self, work: Callable[[], None], output: str, *, own_group: bool) -> None:
        """Start `work` in a child that prints into the file `output`. `own_group` is needed for `kill_group`."""
        self._output = output
        file = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads, none of which the child needs
            self.pid = os.fork()
        if self.pid == 0:
            _run_as_child(work, file, own_group=own_group)
        os.close(file)

    def follow(self, limits: JobLimits, waiter: Waiter) -> Exit:
        """Wait for the child to end. Kill it if it passes a limit, or if `waiter` gives a reason."""
        watch = LimitWatch(self.pid, limits, [self._output])
        checked_at = time.monotonic()
        stopped: StopReason | None = None
        while (ended := waiter.poll(self)) is None:
            reason = waiter.pause()
            stopped = stopped or reason
            if not stopped and time.monotonic() - checked_at >= LIMIT_CHECK_SECONDS:
                checked_at = time.monotonic()
                stopped = watch.passed_limit()
            if stopped:
                self.kill()
        return ended._replace(stopped=stopped)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def kill_group(self) -> None:
        """Kill what the child has left running, such as a ptxas."""
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> Exit:
        """Kill the child and its group, and wait for it."""
        self.kill()
        self.kill_group()
        _, status = os.waitpid(self.pid, 0)
        return Exit.from_status(status)

    def read_output(self, *, first: int, last: int) -> str:
        """Return the `first` and the `last` bytes of what the child printed."""
        with open(self._output, "rb") as file:
            start = file.read(first)
            file.seek(max(file.tell(), os.path.getsize(self._output) - last))
            return (start + file.read()).decode(errors="replace")


def _run_as_child(work: Callable[[], None], output: int, *, own_group: bool) -> NoReturn:
    try:
        if own_group:
            os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(WORK_RAISED)
