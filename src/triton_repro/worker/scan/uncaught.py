"""Notes an error that ends a thread or a process of the program. Whoever started that may never look."""

from __future__ import annotations

import sys
import threading
from typing import Any

from . import tests


def install() -> None:
    real_hook = sys.excepthook

    def hook(kind: Any, error: BaseException, trace: Any) -> None:
        tests.note_uncaught(error, ends="process")
        real_hook(kind, error, trace)

    sys.excepthook = hook
    _watch_threads(vars(threading))


def _watch_threads(module: dict[str, Any]) -> None:
    """Wrap what calls `threading.excepthook`, since pytest replaces that hook itself."""
    real_make = module.get("_make_invoke_excepthook")
    if real_make is None:
        return

    def make() -> Any:
        real_invoke = real_make()

        def invoke(thread: threading.Thread) -> None:
            if isinstance(error := sys.exc_info()[1], Exception):
                tests.note_uncaught(error, ends="thread")
            real_invoke(thread)

        return invoke

    module["_make_invoke_excepthook"] = make
