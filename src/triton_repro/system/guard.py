"""Runs as a process of its own, and cleans up after a parent that may be killed without warning.

    guard.py LIFELINE run COMMAND...    run COMMAND; when it or the parent ends, kill all that it started
    guard.py LIFELINE remove FOLDER     when the parent ends, remove FOLDER

LIFELINE is a pipe that only the parent writes to, so it reads as closed once the parent is gone.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127


def _run(lifeline: int, command: list[str]) -> None:
    # Orphans become our children, so not even a daemon gets away.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wake_read, wake_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_write)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawnp(
            command[0], command, os.environ, setpgroup=0, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ]
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    status = None
    while status is None and lifeline not in select.select([lifeline, wake_read], [], [])[0]:
        if signal.SIGTERM in os.read(wake_read, 4096):
            break
        status = _reap(child)
    _kill_descendants()
    _exit_like(status)


def _reap(child: int) -> int | None:
    """Collects every child that has ended, and returns the status of `child` if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            return status


def _kill_descendants() -> None:
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for pid in _children():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def _children() -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry))
    return found


def _exit_like(status: int | None) -> None:
    code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def remove_folder(folder: str) -> None:
    """Remove what can be removed, also inside folders that an overlay or a program has closed to their owner."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _remove(lifeline: int, folder: str) -> None:
    os.read(lifeline, 1)
    for _ in range(50):  # the parent's other children may still be writing as they die
        remove_folder(folder)
        if not os.path.exists(folder):
            return
        time.sleep(0.02)


def main() -> None:
    import resource

    lifeline, action, *arguments = sys.argv[1:]
    os.set_inheritable(int(lifeline), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if action == "run":
        _run(int(lifeline), arguments)
    else:
        _remove(int(lifeline), arguments[0])


if __name__ == "__main__":
    main()
