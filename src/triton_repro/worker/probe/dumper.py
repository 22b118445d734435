"""Journals the IR before each pass, after each run of passes, and before each stage that takes text."""

from __future__ import annotations

import os
from typing import Any

from ..shared import compat
from ..shared.journal import Journal


class Dumper:
    """Each entry of `dumps` has `stage` and `binding`, and `text` unless that is the same as before.

    `text` is None once the job's allowance is spent.
    """

    def __init__(self, journal: Journal, folder: str, allowance: int) -> None:
        self._journal = journal
        self._allowance = allowance
        self._last = ""
        packages = os.path.dirname(os.path.dirname(os.path.dirname(compat.compiler_module().__file__)))
        self._private = (folder, packages)  # they reach the text through assertions and debug information

    def note(self, stage: str, binding: str | None, module: Any) -> None:
        entry: dict[str, Any] = {"stage": stage, "binding": binding, "is_mlir": not isinstance(module, str)}
        text = None
        if self._allowance > 0:
            text = compat.text_between_passes(module) if entry["is_mlir"] else module
        if text is None:
            entry["text"] = None
        elif text != self._last:
            self._last = text
            self._allowance -= len(text)
            for folder in self._private:
                text = text.replace(folder + os.sep, "").replace(folder, ".")
            entry["text"] = text if self._allowance > 0 else None
        self._journal.append("dumps", entry)
