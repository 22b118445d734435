"""The one way to run work beside other work, and to cancel it. Ctrl-C never waits for these threads."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_TICK_SECONDS = 0.1
_current: contextvars.ContextVar[Task[Any] | None] = contextvars.ContextVar("task", default=None)


class Task(Generic[R]):
    """A call that starts at once, in a thread. Code that blocks inside it says with `on_cancel` how to stop it."""

    def __init__(self, function: Callable[..., R], *arguments: object, at_once: bool = False) -> None:
        """Start `function`. With `at_once` it runs here and now, which spares a thread if it does not block."""
        self._future: Future[R] = Future()
        self._wanted = threading.Event()
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], object]] = []
        self._cancelled = False
        run = functools.partial(contextvars.Context().run, self._run, function, arguments)
        if at_once:
            run()
            return
        try:
            threading.Thread(target=run, daemon=True).start()
        except KeyboardInterrupt:  # `start` waits for the thread, and the caller would have no task to cancel
            self.cancel()
            raise

    def _run(self, function: Callable[..., R], arguments: tuple[object, ...]) -> None:
        _current.set(self)
        try:
            self._future.set_result(function(*arguments))
        except Exception as error:  # whoever waits for the result deals with it
            self._future.set_exception(error)

    def ready(self, seconds: float = 0) -> bool:
        """Tell whether the task has ended, after waiting up to `seconds`."""
        self._wanted.set()
        return bool(wait([self._future], seconds).done)

    def result(self, tick: Callable[[], None] = lambda: None) -> R:
        """Wait for the result. `tick` is called meanwhile, and may raise; the task is then cancelled."""
        try:
            with on_cancel(self.cancel):
                while not self.ready(_TICK_SECONDS):
                    tick()
        finally:
            self.cancel()
        return self._future.result()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self._wanted.set()
            for stop in self._stoppers:
                stop()


@contextlib.contextmanager
def on_cancel(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` if the task that runs this block is cancelled, and then raise CancelledError at its end."""
    task = _current.get()
    if task is None:
        yield
        return
    with task._lock:
        task._stoppers.append(stop)
        if task._cancelled:
            stop()
    try:
        yield
    finally:
        with task._lock:
            task._stoppers.remove(stop)
    check_cancelled()


def check_cancelled() -> None:
    if (task := _current.get()) and task._cancelled:
        raise CancelledError


def wait_until_wanted() -> None:
    """Block until somebody waits for this task. Call it before a step that costs too much to take on a guess."""
    if task := _current.get():
        task._wanted.wait()


def in_order(
    items: Iterable[T], start: Callable[[T], Task[R]], window: int, tick: Callable[[], None] = lambda: None
) -> Generator[tuple[T, R], None, None]:
    """Yield each item with its result, while up to `window` tasks run ahead. Closing the generator cancels those."""
    waiting = iter(items)
    pending: collections.deque[tuple[T, Task[R]]] = collections.deque()

    def next_is_ready() -> bool:
        if not pending:
            return False
        _, task = pending[0]
        return task.ready()

    try:
        while True:
            while len(pending) < window and not next_is_ready():
                try:
                    item = next(waiting)
                except StopIteration:
                    break
                pending.append((item, start(item)))
            if not pending:
                return
            item, task = pending.popleft()
            yield item, task.result(tick)
    finally:
        for _, task in reversed(pending):
            task.cancel()


def in_parallel(function: Callable[[T], R], items: Sequence[T], at_once: int) -> Iterator[R]:
    """Do as `map` does, with `at_once` calls at a time. With one, it stays in this thread, where Ctrl-C reaches it."""
    turns = threading.Semaphore(at_once)

    def in_turn(item: T) -> R:
        with turns:
            check_cancelled()
            return function(item)

    if min(at_once, len(items)) <= 1:
        return map(function, items)
    return (result for _, result in in_order(items, functools.partial(Task, in_turn), 4 * at_once))


def retry(attempt: Callable[[], R], is_final: Callable[[R], object], tries: int) -> R:
    """Call `attempt` up to `tries` times. Return the first result that is final, or else the last."""
    for _ in range(tries - 1):
        if is_final(result := attempt()):
            return result
    return attempt()
