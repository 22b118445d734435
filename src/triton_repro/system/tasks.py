"""The one way to run work beside other work, and to cancel it. Ctrl-C never waits for these threads."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Generic, TypeVar

from triton_repro.model.errors import OutOfTime

T = TypeVar("T")
R = TypeVar("R")

_TICK_SECONDS = 0.1
_current: contextvars.ContextVar[_Cancellable | None] = contextvars.ContextVar("task", default=None)


class _Cancellable:
    """Work that can be stopped. Code that blocks inside it says with `on_cancel` how."""

    _error: type[Exception] = CancelledError  # what is raised inside it

    def __init__(self) -> None:
        self._wanted = threading.Event()
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], object]] = []
        self._cancelled = False

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self._wanted.set()
            for stop in self._stoppers:
                stop()


class _TimeLimit(_Cancellable):
    """The block of a `time_limit`, with the tasks that it has started."""

    _error = OutOfTime

    def __init__(self) -> None:
        super().__init__()
        self._wanted.set()
        self._tasks: weakref.WeakSet[_Cancellable] = weakref.WeakSet()
        self._stoppers.append(self._cancel_tasks)

    def adopt(self, task: _Cancellable) -> None:
        with self._lock:
            self._tasks.add(task)
        check_cancelled()

    def _cancel_tasks(self) -> None:
        for task in list(self._tasks):
            task.cancel()


class Task(_Cancellable, Generic[R]):
    """A call that starts at once, in a thread."""

    def __init__(self, function: Callable[..., R], *arguments: object, at_once: bool = False) -> None:
        """Start `function`. With `at_once` it runs here and now, which spares a thread if it does not block."""
        super().__init__()
        self._future: Future[R] = Future()
        if isinstance(limit := _current.get(), _TimeLimit):
            limit.adopt(self)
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
                    if isinstance(_current.get(), _TimeLimit):  # a task may be slow to stop
                        check_cancelled()
                    tick()
        finally:
            self.cancel()
        return self._future.result()


def unlimited_task(function: Callable[[], R]) -> Task[R]:
    """Start a task that no `time_limit` refuses or cancels, for work that its owner ends in another way."""
    return contextvars.Context().run(Task, function)


@contextlib.contextmanager
def time_limit(is_over: Callable[[], bool]) -> Iterator[None]:
    """Raise OutOfTime from whatever the block waits for once its time `is_over`, and cancel the tasks it started."""
    limit = _TimeLimit()
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(_TICK_SECONDS):
            if is_over():
                limit.cancel()
                return

    if is_over():
        limit.cancel()
    else:
        threading.Thread(target=watch, daemon=True).start()
    outer = _current.set(limit)
    try:
        yield
    finally:
        _current.reset(outer)
        has_ended.set()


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
        raise task._error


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
