"""Writes the files among the records whose presence is the message. protocol/__init__.py names them."""

from __future__ import annotations

import contextlib
import os
from types import FrameType

from . import settings


def leave(name: str, text: str = "") -> None:
    """Write a note, if the run has a folder for records."""
    if folder := settings.for_hook()["folder"]:
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "wb") as file:
            file.write(text.encode(errors="replace"))


def leave_place(name: str, frame: FrameType) -> None:
    leave(name, f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}")
