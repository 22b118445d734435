"""Where jobs run. It looks the same on one machine and on a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.system.tasks import in_parallel

Job = TypeVar("Job")
Result = TypeVar("Result")


class Workers(Protocol):
    """On a cluster, functions must be importable and jobs must pickle; neither may name a file of ours."""

    remote: bool
    listener: Listener  # for a job to report to

    def count(self) -> int:
        """Return how many jobs can run at once, as of now."""

    def each(self, function: Callable[[], Result]) -> dict[str, Result]:
        """Call `function` once on every machine, and return the results by worker."""

    def map(
        self, function: Callable[[Job], Result], jobs: Sequence[Job], homes: Sequence[str | None] = ()
    ) -> Iterator[tuple[int, Result]]:
        """Yield each job's index and result in any order. A job waits for its home worker, while that lives."""


@contextlib.contextmanager
def open_workers(address: str | None, threads: int, listener: Listener) -> Iterator[Workers]:
    """Yield the workers of the Dask scheduler at `address`, or with no address, threads of this process."""
    if address is None:
        yield Threads(threads, listener)
        return
    try:
        from triton_repro.system.cluster.dask import connect
    except ImportError as error:
        raise ReproError(
            f"--cluster needs Dask, which does not import ({error}).\nRun: pip install distributed"
        ) from None
    with connect(address, listener) as workers:
        yield workers


class Threads:
    """Workers on this machine."""

    remote = False

    def __init__(self, count: int, listener: Listener) -> None:
        self._count = count
        self.listener = listener

    def count(self) -> int:
        return self._count

    def each(self, function: Callable[[], Result]) -> dict[str, Result]:
        return {"here": function()}

    def map(
        self, function: Callable[[Job], Result], jobs: Sequence[Job], homes: Sequence[str | None] = ()
    ) -> Iterator[tuple[int, Result]]:
        return enumerate(in_parallel(function, jobs, self._count))
