"""Child processes that die with us, however we die. Start every process through this module."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_repro.system.tasks import on_cancel

_GUARD = str(Path(__file__).with_name("guard.py"))


class Guard:
    """One guard.py process. Closing it, or our death, makes it clean up."""

    def __init__(self, arguments: Sequence[str], **popen_options: Any) -> None:
        watched, lifeline = os.pipe()
        self._lifeline = os.fdopen(lifeline, "wb")
        try:
            # Its own session keeps Ctrl-C, and a kill of our process group, from taking the guard first.
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [sys.executable, "-I", "-S", _GUARD, str(watched), *arguments],
                pass_fds=[watched, *popen_options.pop("pass_fds", ())],
                start_new_session=True,
                **popen_options,
            )
        finally:
            os.close(watched)

    def kill(self) -> None:
        """Ends the guarded processes without waiting. Safe to call from any thread."""
        self._lifeline.close()

    def close(self) -> None:
        self.kill()
        self.process.wait()

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def start(command: Sequence[str], **popen_options: Any) -> Guard:
    """Like Popen. The guard's exit status is the command's, or 127 if that could not be started."""
    return Guard(["run", *command], **popen_options)


def run(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Like subprocess.run, with the output captured as text."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(command, env=env, cwd=cwd, **pipes) as guard, on_cancel(guard.kill):
        out, err = (data.decode(errors="replace") for data in guard.process.communicate(timeout=timeout))
    return subprocess.CompletedProcess(command, guard.process.returncode, out, err)


def answer_of(*command: str) -> str:
    """What a program prints to a question such as --version. Nothing if it is missing, or does not answer."""
    try:
        return run(command, timeout=20).stdout
    except subprocess.TimeoutExpired:
        return ""
