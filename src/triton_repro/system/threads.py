"""Threads that Ctrl-C does not wait for."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def as_finished(function: Callable[[Job], Result], jobs: Sequence[Job], threads: int) -> Iterator[tuple[int, Result]]:
    """Yields each job's index and result. An executor's threads would hold up our exit until their compiles end."""
    if min(threads, len(jobs)) <= 1:
        yield from enumerate(map(function, jobs))
        return
    waiting = list(enumerate(jobs))
    finished: queue.SimpleQueue[tuple[int, Result] | Exception] = queue.SimpleQueue()

    def work() -> None:
        while True:
            try:
                index, job = waiting.pop(0)
            except IndexError:
                return
            try:
                finished.put((index, function(job)))
            except Exception as error:
                finished.put(error)

    for _ in range(min(threads, len(jobs))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in jobs:
            result = finished.get()
            if isinstance(result, Exception):
                raise result
            yield result
    finally:
        waiting.clear()
