from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from triton_repro.case import Case
from triton_repro.failure import Failure
from triton_repro.inputs.finding import Finding
from triton_repro.oracle.prober import Prober
from triton_repro.settings import Listener, Settings

_MISS_CHANCE = 0.02
_MOST_TRIES = 40


@dataclass
class Context:
    """What the steps of one shrink share."""

    finding: Finding
    prober: Prober
    settings: Settings
    listener: Listener
    started: float  # on the monotonic clock, like the deadline
    deadline: float | None
    include_original: bool = False
    complete: bool = True  # a step that the budget or Ctrl-C cuts short clears this
    interrupted: bool = False
    side_finds: dict[object, tuple[Case, Failure]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def must_stop(self) -> bool:
        return self.interrupted or (self.deadline is not None and time.monotonic() >= self.deadline)

    @property
    def tries(self) -> int:
        """How many compiles must pass before we believe that a flaky failure is gone."""
        rate = self.finding.rate
        return 1 if rate == 1 else min(_MOST_TRIES, math.ceil(math.log(_MISS_CHANCE) / math.log(1 - rate)))

    def cut_short(self, cause: BaseException) -> None:
        """Call with the OutOfTime or KeyboardInterrupt that ended a step."""
        self.complete = False
        self.interrupted |= isinstance(cause, KeyboardInterrupt)
