"""A server's end of runners/servers.py: JSON lines on stdin and stdout.

A server first sends a description of its Triton, then one report for each job. The message CANCEL kills the job that
is running, and is ignored when none is.
"""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Generic, TypeVar

from ..protocol import CANCEL

if TYPE_CHECKING:
    from ..protocol.common import StartError, TritonDescription

Job = TypeVar("Job")
Report = TypeVar("Report")


class Channel(Generic[Job, Report]):
    def __init__(self) -> None:
        self.input = os.dup(0)
        self._output = os.fdopen(os.dup(1), "wb")
        self._pending = b""
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # whatever Triton prints must not reach the client as a report

    def send(self, message: Report | TritonDescription | StartError) -> None:
        self._output.write(json.dumps(message).encode() + b"\n")
        self._output.flush()

    def send_start_error(self, error: Exception) -> None:
        message: StartError = {"error": f"{type(error).__name__}: {error}"}
        self.send(message)

    def has_message(self) -> bool:
        """Tell whether a whole message has been read from `input` already."""
        return b"\n" in self._pending

    def receive_job(self) -> Job:
        """Wait for the next job. A cancellation that came too late for the last one is dropped."""
        while True:
            if (job := self._receive()) is not None:
                return job

    def receive_cancellation(self) -> bool:
        """Take one message while a job is running, and tell whether it cancels that job."""
        return self._receive() is None

    def _receive(self) -> Job | None:
        """Return a job, or None for CANCEL. End the process if the client has gone."""
        while not self.has_message():
            chunk = os.read(self.input, 1 << 20)
            if not chunk:
                os._exit(0)
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        message: Job = json.loads(line)
        return None if message == CANCEL else message
