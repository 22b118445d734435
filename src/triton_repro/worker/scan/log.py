"""What all processes of the program write down, a line for each event. scan/recording.py has the types."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import Any

from ..protocol.settings import ScanSettings

SETTINGS: ScanSettings = json.loads(os.environ["REPRO_SCAN"])
_TEST = "REPRO_SCAN_TEST"  # so that what a test's subprocess compiles is that test's

test: str = json.loads(os.environ.get(_TEST, '""'))
asked: dict[tuple[Any, ...], None] = {}  # by this test, in order


def write(event: str, **fields: Any) -> None:
    _put(os.path.join(SETTINGS["folder"], "log"), json.dumps({"type": event, **fields}).encode() + b"\n", os.O_APPEND)


def save(path: str, data: bytes) -> None:
    partial = f"{path}.{os.getpid()}-{threading.get_ident()}"
    _put(partial, data, os.O_TRUNC)
    with contextlib.suppress(OSError):
        os.rename(partial, path)


def _put(path: str, data: bytes, mode: int) -> None:
    """Tests replace `open`, and close descriptors that are not theirs."""
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_WRONLY | os.O_CREAT | mode, 0o600)
        try:
            os.write(file, data)
        finally:
            os.close(file)


def enter(name: str) -> str:
    """Gives the name that was in force."""
    global test
    outer, test = test, name
    os.environ[_TEST] = json.dumps(name)
    asked.clear()
    return outer


def ask(keys: tuple[str, ...], loads: bool, guard: str | None, raised: tuple[str, ...]) -> None:
    if (keys, loads, guard, raised) not in asked:
        asked[keys, loads, guard, raised] = None
        write("Ask", test=test, keys=keys, loads=loads, guard=guard, raised=raised)
