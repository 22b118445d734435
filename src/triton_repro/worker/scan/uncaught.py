"""Notes an error that ends a thread or a process of the program. Whoever started that may never look."""

from __future__ import annotations

import functools
import multiprocessing.process
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import tests


def install() -> None:
    real_hook = sys.excepthook

    def hook(kind: Any, error: BaseException, trace: Any) -> None:
        tests.note_uncaught(error, ends="process")
        real_hook(kind, error, trace)

    sys.excepthook = hook
    _watch_threads(vars(threading))
    _watch_processes(multiprocessing.process.BaseProcess)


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


def _watch_processes(process_class: Any) -> None:
    """Wrap `run` as the child starts. A subclass may have its own, and its error reaches no hook."""
    real_bootstrap = process_class._bootstrap

    def bootstrap(process: Any, *args: Any, **keywords: Any) -> Any:
        process.run = functools.partial(_run_and_note, process.run)
        return real_bootstrap(process, *args, **keywords)

    process_class._bootstrap = bootstrap


def _run_and_note(run: Callable[[], None]) -> None:
    try:
        run()
    except Exception as error:
        tests.note_uncaught(error, ends="process")
        raise
