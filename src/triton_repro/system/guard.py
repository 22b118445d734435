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
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_CLOSE, lifeline)],
            setpgroup=0,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    status = _wait(child, lifeline, wake_read)
    _kill_descendants()
    _exit_like(status)


def _wait(child: int, lifeline: int, signals: int) -> int | None:
    """Return the status of `child` once it ends, or None if the parent ends or SIGTERM comes first."""
    while True:
        readable, _, _ = select.select([lifeline, signals], [], [])
        if lifeline in readable or signal.SIGTERM in os.read(signals, 4096):
            return None
        if (status := _reap(child)) is not None:
            return status


def _reap(child: int) -> int | None:
    """Collect every child that has ended, and return the status of `child` if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            return status


def _kill_descendants() -> None:
    """Kill our children until there are none. The children of each become ours when it dies."""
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
            after_the_name = stat.read().rpartition(b")")[2]
            parent = int(after_the_name.split()[1])
            if parent == os.getpid():
                found.append(int(entry))
    return found


def _exit_like(status: int | None) -> None:
    """End with the exit code or the signal in `status`, or with SIGKILL if there is none."""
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
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if action == "run":
        _run(int(lifeline), arguments)
    else:
        _remove(int(lifeline), arguments[0])


if __name__ == "__main__":
    main()
