"""Notes a child that a signal kills, unless the program has sent that signal. Its parent may never look."""

from __future__ import annotations

import functools
import os
import posix
import signal
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..shared.origins import OUR_PACKAGE, is_in_standard_library, module_of
from . import log, places, tests

# The death of their children is a compile's result, a test's own gap, or a trial of what the CPU can do.
_LOOK_AFTER_THEIR_CHILDREN = (
    f"{OUR_PACKAGE}.shared.forks",
    "triton.",
    "torch._inductor.",
    "execnet.",
    "py._process.",
)
# A shell exits with 128 + N if signal N kills its command. These signals come from a crash or a lack of memory.
_SHELL_CODES = {
    128 + number: int(number)
    for number in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)
}


def install() -> None:
    ours_by_name: dict[str, Any] = {"kill": _send, "killpg": _send, "waitpid": _wait, "system": _run_in_a_shell}
    for name, ours in ours_by_name.items():
        function = _wrapped(getattr(os, name), ours)
        setattr(os, name, function)
        setattr(posix, name, function)  # where pickle looks for it
    popen = sys.modules["subprocess"].Popen
    popen.poll = _wrapped(popen.poll, _poll)  # it has kept the real `os.waitpid`


def _wrapped(real: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def function(*args: Any, **keywords: Any) -> Any:
        return ours(real, *args, **keywords)

    return function


def _send(real: Callable[[int, int], None], pid: int, number: int) -> None:
    if number and pid != os.getpid():
        log.save(_mark_of(abs(pid)), b"")
    real(pid, number)


def _mark_of(pid: int) -> str:
    """Return the file that says that a process was sent a signal. The sender need not be the one that waits."""
    return log.path_in_run(f"signalled-{pid}")


def _wait(real: Callable[[int, int], tuple[int, int]], wanted: int, options: int) -> tuple[int, int]:
    pid, status = real(wanted, options)
    if pid:
        _note_status(status, pid)
    return pid, status


def _poll(real: Callable[[Any], int | None], child: Any) -> int | None:
    was_running = child.returncode is None
    code = real(child)
    if was_running and code:
        _note_exit(code, child.pid)
    return code


def _run_in_a_shell(real: Callable[[Any], int], command: Any) -> int:
    status = real(command)
    _note_status(status, None)
    return status


def _note_status(status: int, pid: int | None) -> None:
    if os.WIFSIGNALED(status) or os.WIFEXITED(status):  # otherwise it is paused, or goes on
        _note_exit(os.waitstatus_to_exitcode(status), pid)


def _note_exit(code: int, pid: int | None) -> None:
    number = -code if code < 0 else _SHELL_CODES.get(code)
    if number is None or number == signal.SIGPIPE:  # SIGPIPE says that its reader has had enough
        return
    if pid and os.path.exists(_mark_of(pid)):
        return
    waiter = _waiting_frame()
    if waiter and module_of(waiter).startswith(_LOOK_AFTER_THEIR_CHILDREN):
        return
    reason = f"it was killed by signal {number}"
    place = places.of_frame(waiter) if waiter else None
    log.write({"type": "Uncaught", "test": tests.current(), "ends": "process", "reason": reason, "place": place})


def _waiting_frame() -> FrameType | None:
    """Return the innermost caller outside this module and the standard library."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if module_of(frame) != __name__ and not is_in_standard_library(frame.f_code.co_filename):
            return frame
    return None
