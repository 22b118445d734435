"""What a probe has learned so far, on disk, so that it survives the crash."""

from __future__ import annotations

import json
import os
from typing import Any


class Journal:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)

    def note(self, **facts: Any) -> None:
        """Each fact replaces an earlier one of its name."""
        os.write(self._file, json.dumps({"set": facts}).encode() + b"\n")

    def append(self, name: str, item: Any) -> None:
        os.write(self._file, json.dumps({"append": [name, item]}).encode() + b"\n")

    def close(self) -> None:
        os.close(self._file)


def read_journal(path: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    with open(path, "rb") as file:
        for entry in (json.loads(line) for line in file if line.endswith(b"\n")):
            facts.update(entry.get("set", {}))
            if "append" in entry:
                facts.setdefault(entry["append"][0], []).append(entry["append"][1])
    return facts
