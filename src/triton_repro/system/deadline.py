"""The clock of one command, and whether the user has interrupted it."""

import contextlib
import math
import time
from collections.abc import Iterator

from triton_repro.model.errors import OutOfTime


class Deadline:
    def __init__(self, budget: float | None = None) -> None:
        self.has_budget = budget is not None
        self.interrupted = False
        self._started = time.monotonic()
        self._end = math.inf if budget is None else self._started + budget

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._started

    def has_time(self, seconds: float = 0.0) -> bool:
        """Return whether work that takes so long may still begin."""
        if self.interrupted:
            return False
        return not self.has_budget or time.monotonic() + seconds < self._end

    def check(self, seconds: float = 0.0) -> None:
        """Raise OutOfTime unless work that takes so long may still begin."""
        if not self.has_time(seconds):
            raise OutOfTime

    def note_stop(self, cause: BaseException) -> None:
        """Take note of what ended a step early. After Ctrl-C, no later step has time."""
        if isinstance(cause, KeyboardInterrupt):
            self.interrupted = True

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time inside this block out of the budget."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._end += time.monotonic() - began
