"""Notices a GPU that faults or never finishes, and leaves a file that says so. It wraps nothing."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time

from ..protocol import GPU_ERROR_FILE, STUCK_FILE
from ..shared import settings

_SAMPLES = 10  # of where Python stands, in a quarter of the timeout


def install() -> None:
    given = settings.for_launches()
    folder = given["folder"]
    timeout = given["timeout"]
    if given["record"]:
        timeout *= 3  # the recorder has to see a hang first

    def start() -> None:
        threading.Thread(target=_watch, args=(folder, timeout), daemon=True).start()
        atexit.register(at_exit, os.getpid())

    def at_exit(pid: int) -> None:
        if pid == os.getpid():  # not in a fork
            _wait_for_the_gpu(folder)

    # Only a process that uses the GPU gets a thread: others may want to fork.
    sys.modules["torch"].cuda._lazy_call(start)


def exit_as_stuck(folder: str) -> None:
    open(os.path.join(folder, STUCK_FILE), "w").close()
    os._exit(1)


def _watch(folder: str, timeout: float) -> None:
    """Ask the GPU whenever Python has stood still. To ask at any time would break a graph that is being captured."""
    last = None
    samples_unchanged = 0
    while True:
        time.sleep(timeout / 4 / _SAMPLES)
        now = _positions()
        samples_unchanged = samples_unchanged + 1 if now == last else 0
        last = now
        if samples_unchanged == _SAMPLES:
            samples_unchanged = 0
            timer = threading.Timer(timeout, exit_as_stuck, [folder])
            timer.daemon = True
            timer.start()
            _wait_for_the_gpu(folder)
            timer.cancel()


def _positions() -> list[tuple[int, int]]:
    """Return the instruction at which each of the program's threads stands."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return [(id(frame.f_code), frame.f_lasti) for frame in frames.values()]


def _wait_for_the_gpu(folder: str) -> None:
    """Wait for each GPU in use, and write down its fault if it has one."""
    cuda = sys.modules["torch"].cuda
    try:
        for device in range(cuda.device_count()):
            if cuda.memory_reserved(device):
                cuda.synchronize(device)
    except RuntimeError as error:  # a fault stays, even if the program caught it or never asked
        with open(os.path.join(folder, GPU_ERROR_FILE), "w") as file:
            file.write(str(error))
