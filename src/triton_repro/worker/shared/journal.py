"""What a compile has seen so far, on disk, so that it survives the crash."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ..protocol.probe import CompileFacts, IrDump, PassStep, Timing


class Journal:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)

    def note(self, **facts: Unpack[CompileFacts]) -> None:
        """Write down facts. Each replaces an earlier one of its name."""
        self._write({"set": facts})

    def add_step(self, step: PassStep) -> None:
        self._write({"append": ["steps", step]})

    def add_timing(self, timing: Timing) -> None:
        self._write({"append": ["laps", timing]})

    def add_dump(self, dump: IrDump) -> None:
        self._write({"append": ["dumps", dump]})

    def add_type(self, row: list[object]) -> None:
        self._write({"append": ["types", row]})

    def close(self) -> None:
        os.close(self._file)

    def _write(self, entry: dict[str, object]) -> None:
        os.write(self._file, json.dumps(entry).encode() + b"\n")


def read_journal(path: str) -> CompileFacts:
    facts: dict[str, Any] = {}
    with open(path, "rb") as file:
        whole_lines = [line for line in file if line.endswith(b"\n")]
    for line in whole_lines:
        entry = json.loads(line)
        if "set" in entry:
            facts.update(entry["set"])
        else:
            name, item = entry["append"]
            facts.setdefault(name, []).append(item)
    return cast("CompileFacts", facts)
