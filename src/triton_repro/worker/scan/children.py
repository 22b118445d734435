"""Notes a child of which the scan cannot see all compiles: it starts without the hook, or a signal kills it."""

from __future__ import annotations

from types import FrameType

from ..record import children
from . import places, signals, tests

_REASON = (
    "its kernels are not seen, since it starts Python with -E, -I or -S, "
    "or does not pass on PYTHONPATH and the REPRO_ variables"
)


def install() -> None:
    children.watch(_note)
    signals.install()


def _note(frame: FrameType) -> None:
    tests.note_skip(f"a child of {tests.current() or 'the command'}", _REASON, places.of_frame(frame))
