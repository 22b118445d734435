"""Waits for a traced child, and listens for a cancellation meanwhile."""

from __future__ import annotations

import os
import select
import signal
import time
from typing import TYPE_CHECKING, Any

from ..shared.channel import Channel
from ..shared.forks import LIMIT_CHECK_SECONDS, Exit, Fork, Waiter
from .tracer import Tracer

if TYPE_CHECKING:
    from ..protocol.probe import StopReason

_UNWIND_SECONDS = 5.0  # for a crashed child to write down its stack
_ALL_THREADS = 0x40000000  # __WALL


class TracingWaiter(Waiter):
    """Takes over SIGCHLD, so that it wakes at once when the child stops or ends."""

    def __init__(self, tracer: Tracer, channel: Channel[Any, Any]) -> None:
        self._tracer = tracer
        self._channel = channel
        self._crashed_at: float | None = None
        self._child_event, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def prepare_child(self) -> None:
        """Set up the signals of the forked child. Call it there."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._tracer.prepare_child()

    def attach(self, fork: Fork) -> None:
        self._crashed_at = None
        self._tracer.attach(fork.pid)

    def poll(self, fork: Fork) -> Exit | None:
        while True:
            thread, status, usage = os.wait4(-1, os.WNOHANG | _ALL_THREADS)
            if not thread:
                return None
            if os.WIFSTOPPED(status):
                if not self._tracer.on_stop(thread, status):
                    fork.kill()
            elif thread == fork.pid:
                return Exit.from_status(status, usage.ru_utime + usage.ru_stime)

    def pause(self) -> StopReason | None:
        if self._wait_for_message() and self._channel.receive_cancellation():
            return "cancelled"
        return "timeout" if self._is_stuck_unwinding() else None

    def _wait_for_message(self) -> bool:
        """Sleep until the child changes state or the limits are due. Return True at once if the client writes."""
        if self._channel.has_message():
            return True
        ready, _, _ = select.select([self._child_event, self._channel.input], [], [], LIMIT_CHECK_SECONDS)
        if self._child_event in ready:
            os.read(self._child_event, 4096)
        return self._channel.input in ready

    def _is_stuck_unwinding(self) -> bool:
        if not self._tracer.fatal_signal:
            return False
        if self._crashed_at is None:
            self._crashed_at = time.monotonic()
        return time.monotonic() - self._crashed_at > _UNWIND_SECONDS
