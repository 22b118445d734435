"""Runs one job in this process, and journals any exception that ends it."""

from __future__ import annotations

import os
import runpy
from typing import TYPE_CHECKING

from ..shared import compat
from ..shared.exceptions import describe_chain
from ..shared.journal import Journal
from .observer import Ended, Observer

if TYPE_CHECKING:
    from ..protocol.probe import ProbeJob

JOURNAL_FILE = "journal"


def run_job(job: ProbeJob, observer: Observer, folder: str) -> None:
    journal = Journal(os.path.join(folder, JOURNAL_FILE))
    observer.begin(job, journal, folder)
    compat.use_environment(job["environment"])
    try:
        _run_script(job["script"], observer, folder)
        if job["stage"] and observer.has_run_passes:
            journal.note(ended="compiled")
    except Ended:
        pass
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code is None and observer.has_run_passes:
            journal.note(ended="compiled")  # a script for IR ends after the passes that it picked
            return
        observer.note_types()
        journal.note(exception=describe_chain(error), failed_at=observer.types.failed_at)
    finally:
        journal.close()


def _run_script(text: str, observer: Observer, folder: str) -> None:
    path = os.path.join(folder, "repro.py")
    with open(path, "w", encoding="utf-8") as file:  # Triton reads a kernel's source from its file
        file.write(text)
    observer.types.watch(path)
    runpy.run_path(path, run_name="__main__")
