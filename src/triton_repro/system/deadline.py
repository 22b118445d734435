"""The clock of one command, and whether the user has interrupted it."""

import contextlib
import math
import time
from collections.abc import Iterator

from triton_repro.model.errors import OutOfTime
from triton_repro.system.tasks import time_limit

# A command may pass its budget by the larger of these.
_OVERRUN_SHARE = 0.1
_OVERRUN_SECONDS = 5.0
_CLOSING_SECONDS = 2.0  # of that, for Python's start, for writing the bundle and for ending our processes


class Deadline:
    """Searches end with the budget. The checks of their results get a little longer, and are then stopped."""

    def __init__(self, budget: float | None = None) -> None:
        self.has_budget = budget is not None
        self.interrupted = False
        self._started = time.monotonic()
        self._end = math.inf if budget is None else self._started + budget
        self._paused_at: float | None = None
        self.seconds_by_stage: dict[str, float] = {}
        # A budget of 0 asks only to capture and verify, and those take what they take.
        self.grace = max(_OVERRUN_SECONDS, _OVERRUN_SHARE * budget) - _CLOSING_SECONDS if budget else math.inf

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        now = self._paused_at or time.monotonic()
        return self._end - now

    @property
    def is_over(self) -> bool:
        """Return whether even the checks of results have been stopped."""
        return self.interrupted or self.is_past_its_grace()

    def is_past_its_grace(self) -> bool:
        return self.seconds_left + self.grace <= 0

    def end_stage(self, name: str) -> None:
        """Count the time since the last stage ended as this one's."""
        seconds = self.seconds_used - sum(self.seconds_by_stage.values())
        self.seconds_by_stage[name] = self.seconds_by_stage.get(name, 0.0) + seconds

    def has_time(self, seconds: float = 0.0) -> bool:
        """Return whether work that takes so long may still begin."""
        if self.interrupted:
            return False
        return not self.has_budget or seconds < self.seconds_left

    def check(self, seconds: float = 0.0) -> None:
        """Raise OutOfTime unless work that takes so long may still begin."""
        if not self.has_time(seconds):
            raise OutOfTime

    def note_stop(self, cause: BaseException) -> None:
        """Take note of what ended a step early. After Ctrl-C, no later step has time."""
        if isinstance(cause, KeyboardInterrupt):
            self.interrupted = True

    def enforced(self) -> contextlib.AbstractContextManager[None]:
        """Raise OutOfTime inside the block, wherever it waits, once the budget and its grace have passed."""
        return time_limit(self.is_past_its_grace) if math.isfinite(self.grace) else contextlib.nullcontext()

    @contextlib.contextmanager
    def if_there_is_time(self) -> Iterator[None]:
        """Enforce the budget on a step that the result can do without. The budget or Ctrl-C only ends the block."""
        try:
            with self.enforced():
                yield
        except (OutOfTime, KeyboardInterrupt) as cause:
            self.note_stop(cause)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time inside this block out of the budget."""
        self._paused_at = began = time.monotonic()
        try:
            yield
        finally:
            self._end += time.monotonic() - began
            self._paused_at = None
