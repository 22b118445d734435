"""Notices a GPU that faults or never finishes, and leaves a file that says so. It wraps nothing."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from typing import Any

_SAMPLES = 10


def install(settings: dict[str, Any]) -> None:
    # The recorder has to see a hang first.
    folder, timeout = settings["folder"], settings["timeout"] * (3 if settings["record"] else 1)

    def start() -> None:
        threading.Thread(target=_watch, args=(folder, timeout), daemon=True).start()
        atexit.register(at_exit, os.getpid())

    def at_exit(pid: int) -> None:
        if pid == os.getpid():  # not in a fork
            _check(folder)

    # Only a process that uses the GPU gets a thread: others may want to fork.
    sys.modules["torch"].cuda._lazy_call(start)


def _watch(folder: str, timeout: float) -> None:
    """Asking the GPU would break a graph that is being captured, so we ask only once Python has stood still."""
    last, still = None, 0
    while True:
        time.sleep(timeout / 4 / _SAMPLES)
        now = _positions()
        last, still = now, still + 1 if now == last else 0
        if still == _SAMPLES:
            still = 0
            timer = threading.Timer(timeout, _give_up, [folder])
            timer.daemon = True
            timer.start()
            _check(folder)
            timer.cancel()


def _positions() -> list[tuple[int, int]]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return [(id(frame.f_code), frame.f_lasti) for frame in frames.values()]


def _give_up(folder: str) -> None:
    open(os.path.join(folder, "stuck"), "w").close()
    os._exit(1)


def _check(folder: str) -> None:
    cuda = sys.modules["torch"].cuda
    try:
        for device in range(cuda.device_count()):
            if cuda.memory_reserved(device):
                cuda.synchronize(device)
    except RuntimeError as error:  # a fault stays, even if the program caught it or never asked
        with open(os.path.join(folder, "error"), "w") as file:
            file.write(str(error))
