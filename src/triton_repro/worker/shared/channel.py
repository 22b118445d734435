"""A server's end of runners/servers.py: JSON lines on stdin and stdout.

A server first sends a description of its Triton, then one report for each job. The line `"cancel"` kills the job
that is running, and is ignored when none is.
"""

from __future__ import annotations

import json
import os
from typing import Any


class Channel:
    def __init__(self) -> None:
        self.input, self._output = os.dup(0), os.fdopen(os.dup(1), "wb")
        self._pending = b""
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # whatever Triton prints must not reach the client as a report

    def send(self, message: dict[str, Any]) -> None:
        self._output.write(json.dumps(message).encode() + b"\n")
        self._output.flush()

    def has_message(self) -> bool:
        return b"\n" in self._pending

    def receive(self) -> Any:
        while not self.has_message():
            chunk = os.read(self.input, 1 << 20)
            if not chunk:
                os._exit(0)
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        return json.loads(line)
