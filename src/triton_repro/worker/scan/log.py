"""Writes the scan's log and files. All processes of the program share them."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import TYPE_CHECKING

from ..shared import settings

if TYPE_CHECKING:
    from ..protocol.scan import ScanEvent


def path_in_run(*names: str) -> str:
    """Return a path in the folder of this run."""
    return os.path.join(settings.for_scan()["folder"], *names)


def write(event: ScanEvent) -> None:
    _put(path_in_run("log"), json.dumps(event).encode() + b"\n", os.O_APPEND)


def save(path: str, data: bytes) -> None:
    """Write a file so that no reader sees a part of it."""
    partial = f"{path}.{os.getpid()}-{threading.get_ident()}"
    _put(partial, data, os.O_TRUNC)
    with contextlib.suppress(OSError):
        os.rename(partial, path)


def _put(path: str, data: bytes, mode: int) -> None:
    """Write with a new descriptor of our own. Tests replace `open`, and close descriptors that are not theirs."""
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_WRONLY | os.O_CREAT | mode, 0o600)
        try:
            os.write(file, data)
        finally:
            os.close(file)
