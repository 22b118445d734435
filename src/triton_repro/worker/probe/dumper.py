"""Journals the IR before each pass, after each run of passes, and before each stage that takes text."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..shared import compat
from ..shared.journal import Journal

if TYPE_CHECKING:
    from ..protocol.probe import IrDump


class Dumper:
    def __init__(self, journal: Journal, folder: str, allowance: int) -> None:
        """Prepare to journal at most `allowance` characters of IR, for a job that runs in `folder`."""
        self._journal = journal
        self._allowance = allowance
        self._last_text = ""
        triton = os.path.dirname(os.path.dirname(compat.compiler_module().__file__))
        # These reach the text through assertions and debug information.
        self._private_folders = (folder, os.path.dirname(triton))

    def note(self, stage: str, binding: str | None, module: Any) -> None:
        dump: IrDump = {"stage": stage, "binding": binding, "is_mlir": not isinstance(module, str)}
        if self._allowance <= 0:
            dump["text"] = None
        else:
            text = compat.text_between_passes(module) if dump["is_mlir"] else module
            if text != self._last_text:
                self._last_text = text
                self._allowance -= len(text)
                dump["text"] = self._without_private_folders(text) if self._allowance > 0 else None
        self._journal.add_dump(dump)

    def _without_private_folders(self, text: str) -> str:
        for folder in self._private_folders:
            text = text.replace(folder + os.sep, "").replace(folder, ".")
        return text
