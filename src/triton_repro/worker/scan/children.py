"""Notes a Python child that starts without the hook, since the scan cannot see what it compiles."""

from __future__ import annotations

from types import FrameType

from ..record import children
from . import places, tests

_REASON = (
    "its kernels are not seen, since it starts Python with -E, -I or -S, "
    "or does not pass on PYTHONPATH and the REPRO_ variables"
)


def install() -> None:
    children.watch(_note)


def _note(frame: FrameType) -> None:
    tests.note_skip(f"a child of {tests.current() or 'the command'}", _REASON, places.of_frame(frame))
