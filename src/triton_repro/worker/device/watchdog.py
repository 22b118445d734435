"""Ends a program whose GPU never finishes. It wraps nothing, so a launch costs nothing more."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Any

_SAMPLES = 10


def install(settings: dict[str, Any]) -> None:
    # Only a process that uses the GPU gets a thread: others may want to fork.
    watcher = threading.Thread(target=_watch, args=(settings["folder"], settings["timeout"]), daemon=True)
    sys.modules["torch"].cuda._lazy_call(watcher.start)


def _watch(folder: str, timeout: float) -> None:
    """Asking the GPU would break a graph that is being captured, so we ask only once Python has stood still."""
    last, still = None, 0
    while True:
        time.sleep(timeout / 4 / _SAMPLES)
        now = _position()
        last, still = now, still + 1 if now == last else 0
        if still < _SAMPLES:
            continue
        still = 0
        waiter = threading.Thread(target=_wait_for_the_gpu, daemon=True)
        waiter.start()
        waiter.join(timeout)
        if waiter.is_alive():
            open(os.path.join(folder, "stuck"), "w").close()
            os._exit(1)


def _position() -> tuple[int, int] | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return (id(frame.f_code), frame.f_lasti) if frame else None


def _wait_for_the_gpu() -> None:
    cuda = sys.modules["torch"].cuda
    with contextlib.suppress(RuntimeError):  # a fault is the program's to report
        for device in range(cuda.device_count()):
            if cuda.memory_reserved(device):
                cuda.synchronize(device)
