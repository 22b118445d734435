"""Decides which launches of a recording run get their tensors copied, and which of those are kept."""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from ..protocol import MISSED_FILE
from ..shared import settings
from . import run_folder
from .calls import Call
from .store import Seen, Store

# After this much copying we only wait, and one more run fetches the tensors that are needed.
_COPY_SECONDS_FOR_A_FAULT = 30.0
_COPY_SECONDS_FOR_A_CHECK = 4.0
_LATEST_STEPS = 32


class Sampler:
    """A `step` counts the launches that a check may depend on. Their number is the same in each run."""

    def __init__(self, store: Store) -> None:
        self._settings = settings.for_launches()
        self._store = store
        self._step = 0
        self._seconds_copying = 0.0
        self._not_finite: set[tuple[str, str]] = set()  # the kernels and parameters that have had such a tensor
        self._missed_standing_out: list[int] = []
        self._missed_latest: collections.deque[int] = collections.deque(maxlen=_LATEST_STEPS)
        atexit.register(self._note_the_missed)

    @contextlib.contextmanager
    def copying(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._seconds_copying += time.monotonic() - started

    def wants_tensors_of(self, call: Call, number: int) -> bool:
        """Say whether to copy them. Ask once of each launch, which has `number` among those of its kernel."""
        given = self._settings
        if not call.is_trial:
            self._step += 1
        if only := given["only"]:
            return call.name == only["kernel"] and number >= only["number"]
        if given["steps"]:
            return not call.is_trial and self._step in given["steps"]
        if not given["keep"]:
            return not given["spoil"] and self._seconds_copying < _COPY_SECONDS_FOR_A_FAULT
        return self._store.is_new(call) or (not call.is_trial and self._seconds_copying < _COPY_SECONDS_FOR_A_CHECK)

    def after_launch(self, call: Call, seen: Seen | None, number: int) -> None:
        """Keep a launch that has ended well, or note that it was missed. `seen` is None if nothing was copied."""
        stands_out = not call.is_trial and self._is_the_first_not_finite(call)
        if seen:
            self._store.keep(seen, number, stands_out=stands_out)
        elif stands_out:
            self._missed_standing_out.append(self._step)
        elif not call.is_trial:
            self._missed_latest.append(self._step)

    def _is_the_first_not_finite(self, call: Call) -> bool:
        """Return whether one of its parameters has NaN or infinity for the first time."""
        found = {
            (call.name, parameter)
            for parameter, tensor in call.tensors()
            if (call.name, parameter) not in self._not_finite and not _is_finite(tensor)
        }
        self._not_finite |= found
        return bool(found)

    def _note_the_missed(self) -> None:
        for step in (*self._missed_standing_out, *self._missed_latest):
            run_folder.add_entry(MISSED_FILE, step)


def _is_finite(tensor: Any) -> bool:
    if not tensor.is_floating_point():
        return True
    try:
        return all(math.isfinite(end.item()) for end in tensor.detach().aminmax())  # it needs no copy
    except RuntimeError:  # it is empty, or torch cannot compare its type
        return True
