"""Child processes that die with us, however we die. Start every process through this module."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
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
                _guard_command(watched, arguments),
                pass_fds=[watched, *popen_options.pop("pass_fds", ())],
                start_new_session=True,
                **popen_options,
            )
        finally:
            os.close(watched)

    def kill(self) -> None:
        """End the guarded processes without waiting. This is safe to call from any thread."""
        self._lifeline.close()

    def close(self) -> None:
        self.kill()
        self.process.wait()

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _guard_command(lifeline: int, arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-I", "-S", _GUARD, str(lifeline), *arguments]


def start(command: Sequence[str], **popen_options: Any) -> Guard:
    """Start a command as Popen does. The guard's exit status is the command's, or 127 if that could not start."""
    return Guard(["run", *command], **popen_options)


@contextlib.contextmanager
def guarded(command: Sequence[str]) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the words and the options with which a library that calls Popen itself runs `command` under a guard."""
    watched, lifeline = os.pipe()
    with os.fdopen(watched, "rb"), os.fdopen(lifeline, "wb") as our_end, on_cancel(our_end.close):
        yield _guard_command(watched, ["run", *command]), {"pass_fds": [watched], "start_new_session": True}


def run(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command as subprocess.run does, and capture its output as text."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(command, env=env, cwd=cwd, **pipes) as guard, on_cancel(guard.kill):
        out, err = (data.decode(errors="replace") for data in guard.process.communicate(timeout=timeout))
    return subprocess.CompletedProcess(command, guard.process.returncode, out, err)


def answer_of(*command: str) -> str:
    """Return what a program prints for a question such as --version, or nothing if it is missing or hangs."""
    try:
        return run(command, timeout=20).stdout
    except subprocess.TimeoutExpired:
        return ""
