"""Leaves notes on a run of the program in its folder. protocol/__init__.py lists the files."""

from __future__ import annotations

import contextlib
import json
import os

from ..shared import settings


def append(file: str, data: bytes) -> None:
    """Add to a file in one write, so that the notes of several processes do not mix."""
    with contextlib.suppress(OSError):  # the user's program must go on
        path = os.path.join(settings.for_launches()["folder"], file)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(descriptor, data)
        os.close(descriptor)


def add_entry(file: str, entry: object) -> None:
    append(file, json.dumps(entry).encode() + b"\n")
