"""Runs one job in this process, and journals any exception that ends it."""

from __future__ import annotations

import os
import runpy
import traceback
from typing import Any

from .. import compat
from .journal import Journal
from .observer import Ended, Observer

_TEXT_LIMIT = 20_000


def run_job(job: dict[str, Any], observer: Observer, folder: str) -> None:
    journal = Journal(os.path.join(folder, "journal"))
    observer.begin(job, journal, folder)
    compat.use_environment(job["environment"])
    try:
        _run_script(job["script"], observer, folder)
    except Ended:
        pass
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code is None and observer.has_run_passes:
            journal.note(ended="compiled")  # a script for IR ends after the passes that it picked
            return
        observer.note_types()
        journal.note(exception=_describe_chain(error), failed_at=observer.types.failed_at)
    finally:
        journal.close()


def _run_script(text: str, observer: Observer, folder: str) -> None:
    path = os.path.join(folder, "repro.py")
    with open(path, "w", encoding="utf-8") as file:  # Triton reads a kernel's source from its file
        file.write(text)
    observer.types.watch(path)
    runpy.run_path(path, run_name="__main__")


def _describe_chain(error: BaseException | None) -> list[dict[str, Any]]:
    """The exception and its causes, outermost first, each with the innermost frame inside Triton."""
    import triton

    folder = os.path.dirname(triton.__file__) + os.sep
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < 50:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        chain.append(
            {
                "types": [kind.__name__ for kind in type(error).__mro__],
                # A CompilationError's str() quotes the kernel; the reason alone is in `error_message`.
                "text": str(getattr(error, "error_message", error) or "")[:_TEXT_LIMIT],
                "frames": [[f.name, f"triton/{f.filename[len(folder) :]}:{f.lineno}", f.line] for f in frames[:-9:-1]],
            }
        )
        error = error.__cause__ or error.__context__
    return chain
