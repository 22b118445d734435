"""The workers of a Dask scheduler. We only connect to it, and listen on no port of our own."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import distributed

from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.settings import Listener
from triton_repro.system.network import is_offline, offline_if
from triton_repro.system.own_code import code_digest

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.2
_SECONDS_WITHOUT_WORKERS = 300  # time for a machine to restart
_LOSSES_PER_JOB = 5  # more than that, and the job itself is what kills them


@contextlib.contextmanager
def connect(address: str, listener: Listener) -> Iterator[DaskWorkers]:
    for name in ("distributed", "distributed.client"):  # each has a level of its own
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they log tracebacks for what we explain
    try:
        with ThreadPoolExecutor(1) as thread:  # ours may have an event loop already, as in a notebook
            thread.submit(asyncio.run, _greet(address)).result()
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=False)
    except Exception as error:  # any program may be behind that port
        raise ReproError(
            f"--cluster {address}: no Dask scheduler answers there ({str(error) or 'it timed out'}).\n"
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    try:
        yield DaskWorkers(client, address, listener)
    finally:
        with contextlib.suppress(OSError):
            client.close()


async def _greet(address: str) -> None:
    """Raise unless a scheduler answers at `address`.

    A Client has no timeout for its handshake, so a port that accepts and stays silent would hold it for ever.
    """
    security = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, timeout=_CONNECT_SECONDS, connection_args=security) as peer:
        identity = await asyncio.wait_for(peer.identity(), _CONNECT_SECONDS)
    if "workers" not in identity:
        raise ValueError(f"it is a {identity['type']}")


class _StopWhenAbandoned(Listener):
    """Ends a job that nobody waits for. Dask cannot, so a build would go on for an hour after the user's Ctrl-C."""

    def working(self, activity: str, detail: str = "") -> None:
        worker = distributed.get_worker()
        task = worker.state.tasks.get(worker.get_current_task())
        if task is None or task.state == "cancelled":
            raise Inconclusive("Nobody waits for this job any more.")


class DaskWorkers:
    """One job to a worker at a time, since a build uses all of its cores.

    Jobs are pinned and moved by us: Dask's own balancing would take a probe away from the worker that has its build.
    """

    remote = True
    listener: Listener = _StopWhenAbandoned()

    def __init__(self, client: Any, address: str, listener: Listener) -> None:
        self._client = client
        self._address = address
        self._user = listener
        self._checked: set[str] = set()
        if not self._wait_for_workers(_CONNECT_SECONDS):
            raise ReproError(
                f"--cluster {address}: the scheduler has no workers, or only paused ones.\n"
                f"Start some: dask worker {address}"
            )

    def count(self) -> int:
        return len(self._live())

    def each(self, function: Callable[[], Result]) -> dict[str, Result]:
        with self._scheduler():
            results = self._client.run(function, workers=self._live(), on_error="return")
        return {worker: result for worker, result in results.items() if not isinstance(result, Exception)}

    def map(
        self, function: Callable[[Job], Result], jobs: Sequence[Job], homes: Sequence[str | None] = ()
    ) -> Iterator[tuple[int, Result]]:
        home = dict(enumerate(homes))
        waiting = list(range(len(jobs)))
        running: dict[str, tuple[int, Any]] = {}  # by worker: the job's index and its future
        losses: collections.Counter[int] = collections.Counter()
        while waiting or running:
            live = self._live()
            for worker, (index, future) in list(running.items()):
                if worker in live and not future.done():
                    continue
                del running[worker]
                if results := self._collect(future):
                    yield index, results[0]
                    continue
                losses[index] += 1
                if losses[index] > _LOSSES_PER_JOB:
                    raise Inconclusive("One job keeps killing its worker. Check the workers' logs and memory limits.")
                self._user.say(f"Worker {worker} has paused or was lost. Its job goes to another.")
                waiting.append(index)
            for worker in (worker for worker in live if worker not in running):
                chosen = _job_for(worker, waiting, home, live)
                if chosen is not None:
                    waiting.remove(chosen)
                    running[worker] = chosen, self._submit(function, jobs[chosen], worker)
            if running:
                time.sleep(_POLL_SECONDS)

    def _submit(self, function: Callable[[Job], Result], job: Job, worker: str) -> Any:
        with self._scheduler():
            return self._client.submit(_Call(function, job), workers=[worker], pure=False)

    def _collect(self, future: Any) -> list[Any]:
        """Return a list of the job's result, or an empty one if that was lost with its worker."""
        try:
            return [future.result(timeout=_CONNECT_SECONDS * 6)] if future.done() else []
        except (distributed.KilledWorker, CancelledError, distributed.TimeoutError):
            return []
        finally:
            future.release()

    def _live(self) -> list[str]:
        if workers := self._wait_for_workers(_SECONDS_WITHOUT_WORKERS):
            return workers
        raise Inconclusive(
            f"The cluster at {self._address} has lost all its workers, or they are paused.\n"
            "Start some, and run this again."
        )

    def _wait_for_workers(self, seconds: float) -> list[str]:
        deadline = time.monotonic() + seconds
        with self._scheduler():
            while not (workers := self._usable()) and time.monotonic() < deadline:
                self._user.working(f"Waiting for a worker to join {self._address}")
                time.sleep(_POLL_SECONDS)
            if unchecked := [worker for worker in workers if worker not in self._checked]:
                self._check_code(unchecked)
        return workers

    def _usable(self) -> list[str]:
        """Return the workers that run, and those that have paused but are still busy.

        A worker that is short of memory pauses: it finishes the job that it has started, and starts no other.
        """
        client = self._client
        running = set(client.sync(client.scheduler.ncores_running))
        if paused := sorted(set(client.nthreads()) - running):
            busy = client.run(lambda dask_worker: dask_worker.state.executing_count, workers=paused, on_error="ignore")
            running.update(filter(busy.get, paused))
        return sorted(running)

    def _check_code(self, workers: list[str]) -> None:
        """Refuse a worker whose code is not ours, since its answers are stored as ours."""

        def its_digest() -> str | None:  # a local function travels whole, so it runs where this package is missing
            try:
                from triton_repro.system import own_code
            except ImportError:
                return None
            return own_code.code_digest()

        for worker, digest in self._client.run(its_digest, workers=workers, on_error="ignore").items():
            if digest != code_digest():
                raise ReproError(
                    f"Worker {worker} has no triton-repro, or one whose code differs from this machine's.\n"
                    "Install the same commit of triton-repro there, and start the worker again."
                )
            self._checked.add(worker)

    @contextlib.contextmanager
    def _scheduler(self) -> Iterator[None]:
        """Turn the errors of a lost scheduler into one message."""
        try:
            yield
        except Exception as error:
            lost = isinstance(error, OSError | CancelledError) or self._client.status != "running"
            if isinstance(error, ReproError) or not lost:
                raise
            raise Inconclusive(
                f"The scheduler at {self._address} stopped answering. Start it, and run this again."
            ) from None


def _job_for(worker: str, waiting: list[int], home: dict[int, str | None], live: list[str]) -> int | None:
    """Choose a job that is at home on `worker`, or else one that has no living home."""
    own = [index for index in waiting if home.get(index) == worker]
    homeless = [index for index in waiting if home.get(index) not in live]
    return next(iter(own or homeless), None)


class _Call:
    """Keeps Dask from looking inside a job, where it would take tuples for tasks and rebuild dataclasses."""

    def __init__(self, function: Callable[[Any], Any], job: object) -> None:
        self._function = function
        self._job = job
        self._is_offline = is_offline()  # as it is on the user's machine
        self.__name__ = "triton-repro"

    def __call__(self) -> Any:
        with offline_if(wanted=self._is_offline):
            return self._function(self._job)
