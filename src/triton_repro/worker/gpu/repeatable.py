"""Makes the runs of a program alike, so that only a control can change how its check ends.

They share a seed, which the program may replace with its own, and the times that autotuners have measured.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from ..shared import settings

_thread = threading.local()


def seed_torch() -> None:
    sys.modules["torch"].manual_seed(_seed())


def seed_numpy() -> None:
    sys.modules["numpy.random"].seed(_seed())


def install_in_autotuner() -> None:
    """Have each run choose the config that the first run chose."""
    tuner = sys.modules["triton.runtime.autotuner"].Autotuner
    real_bench = tuner._bench
    given = settings.for_launches()
    compiles_anew = bool(given["controls"]) and not given["compare"]

    @functools.wraps(real_bench)
    def bench(self: Any, *args: Any, config: Any, **meta: Any) -> Any:
        file_of = functools.partial(_file_for_times, self, [_outline(value) for value in (*args, *meta.values())])
        known = _read_times(file_of(config))
        # It takes long to compile each config under a control. The winner is still tried, since trials may do harm.
        if compiles_anew and known and any((_read_times(file_of(other)) or known) < known for other in self.configs):
            return known
        _thread.is_in_a_trial = True
        try:
            times = real_bench(self, *args, config=config, **meta)
        finally:
            _thread.is_in_a_trial = False
        if not isinstance(times, (list, tuple)) or math.isinf(times[0]):  # the config cannot run
            return times
        return known or _write_times(file_of(config), times)

    tuner._bench = bench
    if hasattr(tuner, "check_disk_cache"):  # the runs share Triton's cache, and a hit would skip the trials
        tuner.check_disk_cache = lambda _, key, configs, tune: bool(tune())


def is_in_a_trial() -> bool:
    """Return whether an autotuner is timing a config."""
    return getattr(_thread, "is_in_a_trial", False)


def _seed() -> int:
    """Return the shared seed. Ranks that would have had different numbers still do."""
    rank = os.environ.get("RANK", "")
    return settings.for_launches()["seed"] + (int(rank) if rank.isdecimal() else 0)


def _outline(argument: Any) -> str:
    """Describe an argument as an autotuner's key may, in words that are the same in each run."""
    if isinstance(argument, (int, float, str)):
        return repr(argument)
    return f"{getattr(argument, 'dtype', '')} {getattr(argument, 'shape', '')}"


def _file_for_times(tuner: Any, arguments: list[str], config: Any) -> str:
    import hashlib  # here, since this module loads in every process

    trial = (getattr(getattr(tuner, "base_fn", None), "__name__", ""), str(config), arguments)
    return os.path.join(settings.for_launches()["shared"], hashlib.sha256(repr(trial).encode()).hexdigest())


def _read_times(path: str) -> list[float] | None:
    try:
        with open(path) as file:
            return list(json.load(file))
    except (OSError, ValueError):  # there are none, or another rank is writing them
        return None


def _write_times(path: str, times: Sequence[float]) -> list[float]:
    plain = [float(time) for time in times]
    with contextlib.suppress(OSError), open(path, "x") as file:
        json.dump(plain, file)
    return plain
