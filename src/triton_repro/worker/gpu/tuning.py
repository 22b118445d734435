"""Tells whether an autotuner has tried its configs on the tensors of the launch that is being made."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from ..record.callers import calling_functions

if TYPE_CHECKING:
    from ..protocol.records import TrialRunsRecord


def trial_runs(function: Any) -> TrialRunsRecord | None:
    """Describe the tuning of a jit function, if a caller is at it. A hook may undo each run, so one gives None."""
    for variables in calling_functions():
        tuner: Any = variables.get("self")
        if variables.get("used_cached_result") is False and getattr(tuner, "base_fn", None) is function.fn:
            if _has_a_hook(tuner):
                return None
            return {"restored": _restored(tuner), "lines_above": _lines_above(function.fn)}
    return None


def _has_a_hook(tuner: Any) -> bool:
    hooks = (tuner.pre_hook, tuner.post_hook)
    is_the_users = any(not str(getattr(hook, "__module__", "")).startswith("triton.") for hook in hooks)
    return is_the_users or any(config.pre_hook for config in tuner.configs)


def _restored(tuner: Any) -> list[str]:
    """Name the parameters that the tuner resets or restores. Older releases keep their positions."""
    names = [*getattr(tuner, "reset_to_zero", ()), *getattr(tuner, "restore_value", ())]
    positions = [*getattr(tuner, "reset_idx", ()), *getattr(tuner, "restore_idx", ())]
    return names + [tuner.arg_names[position] for position in positions]


def _lines_above(function: Any) -> int:
    """Count the lines from a function's `def` up to the autotuner's decorator, or return 0 if it has none."""
    try:
        lines = [line.lstrip() for line in inspect.getsourcelines(function)[0]]
    except OSError:
        return 0
    definition = next((at for at, line in enumerate(lines) if line.startswith("def ")), 0)
    tuners = (at for at, line in enumerate(lines[:definition]) if line.startswith("@") and "autotune" in line)
    return definition - next(tuners, definition)
