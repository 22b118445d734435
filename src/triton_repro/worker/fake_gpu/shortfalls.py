"""Tells when the stand-in cannot do what a GPU would. The program may then go another way, and launch less."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol.scan import ShortfallCause

# Each is called with the cause, and with the name of the operator.
listeners: list[Callable[[ShortfallCause, str], None]] = []


class _Thread(threading.local):
    is_made_up_for = False


_thread = _Thread()


def note(cause: ShortfallCause, operator: str) -> None:
    if not _thread.is_made_up_for:
        for listener in listeners:
            listener(cause, operator)


@contextlib.contextmanager
def made_up_for() -> Iterator[None]:
    """Note nothing in the body, since the caller has another way to the result."""
    was_made_up_for = _thread.is_made_up_for
    _thread.is_made_up_for = True
    try:
        yield
    finally:
        _thread.is_made_up_for = was_made_up_for
