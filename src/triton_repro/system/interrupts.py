"""Ctrl-C and SIGTERM at a moment when stopping would lose work."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Keep Ctrl-C and SIGTERM from stopping a short last step.

    The list collects the signals that came. They are not raised afterwards.
    """
    arrived: list[int] = []
    held = _signals_that_raise()
    for held_signal in held:
        signal.signal(held_signal, lambda number, _: arrived.append(number))
    try:
        yield arrived
    finally:
        for held_signal in held:
            signal.signal(held_signal, signal.default_int_handler)


def _signals_that_raise() -> list[signal.Signals]:
    """Return the signals that would raise KeyboardInterrupt in this thread."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) is signal.default_int_handler]
