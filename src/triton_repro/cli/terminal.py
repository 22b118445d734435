"""Progress and messages on stderr: live on a terminal, plain lines elsewhere."""

from __future__ import annotations

import json
import re
import threading
import time

import click
from rich.console import Console
from rich.status import Status
from rich.text import Text

from triton_repro.model.settings import Listener

_PLAIN_LINE_SECONDS = 5.0
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal(Listener):
    """Prints a command's progress and results. Text is never read as markup, since much of it is the user's."""

    def __init__(self, *, as_json: bool = False) -> None:
        self._progress = Console(stderr=True, soft_wrap=True)
        self._results = self._progress if as_json else Console(soft_wrap=True)
        self._status: Status | None = None
        self._activity = ""
        self._last_line = 0.0
        self._lock = threading.RLock()  # a result may come from another thread than the progress

    def say(self, text: str, style: str = "") -> None:
        self._progress.print(_plain(text, style))

    def working(self, activity: str, detail: str = "") -> None:
        line = _plain(f"{activity}: {detail}" if detail else activity, "dim")
        now = time.monotonic()
        if self._progress.is_terminal and not self._progress.is_dumb_terminal:
            with self._lock:
                if self._status is None:
                    self._status = Status(line, console=self._progress, refresh_per_second=5)
                    self._status.start()
                self._status.update(line)
        elif activity != self._activity or now - self._last_line >= _PLAIN_LINE_SECONDS:
            self._activity = activity
            self._last_line = now
            self._progress.print(line)

    def result(self, text: str = "", style: str = "") -> None:
        """Print on stdout, or on stderr if stdout is kept for JSON."""
        with self._lock:
            self.stop()
            self._results.print(_plain(text, style))

    def code(self, text: str, language: str = "python") -> None:
        from rich.syntax import Syntax  # it is slow to load, and a command's start should not wait for it

        self.stop()
        indented = "\n".join(f"    {line}".rstrip() for line in _plain(text).plain.rstrip().split("\n"))
        highlighted = Syntax("", language, theme="ansi_dark", background_color="default").highlight(indented)
        self._results.print(highlighted)

    def json(self, data: object) -> None:
        self.stop()
        click.echo(json.dumps(data, indent=2))

    def stop(self) -> None:
        with self._lock:
            if self._status:
                self._status.stop()
                self._status = None

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def printable(text: str) -> str:
    """Replace the characters that would steer the terminal, or make code read as something else."""
    return _CONTROL_CHARACTERS.sub("?", text).encode(errors="replace").decode()


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
