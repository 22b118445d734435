"""Reads from the stack what `compile` is not told: the launch that led to it, and sometimes the target."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

Variables = dict[str, Any]  # the locals of one frame

_FRAMES_SEARCHED = 36  # from here up through `compile`, the launch, heuristics and autotuner


class Launch(NamedTuple):
    """A call of a kernel. The keywords hold both arguments and options."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


def calling_functions() -> list[Variables]:
    """Return the variables of each caller that takes arguments, innermost first."""
    return [frame.f_locals for frame in _callers() if frame.f_code.co_argcount]


def target_of_callers() -> Any:
    """Return a GPUTarget that some caller holds. The front end is given none, but whoever made its options had one."""
    values = (value for frame in _callers() for value in frame.f_locals.values())
    return next((value for value in values if type(value).__name__ == "GPUTarget"), None)


def is_a_run_of(owner: Any, variables: Variables) -> bool:
    """Tell whether a frame looks like `owner.run(*args, **kwargs)`, for a kernel or a wrapper of one."""
    return variables.get("self") is owner and "args" in variables and "kwargs" in variables


def launch_among(frames: list[Variables], function: Any) -> Launch | None:
    """Return the innermost launch of a jit function, or None if it is compiled directly."""
    for variables in frames:
        if function and is_a_run_of(function, variables):
            return Launch(variables["args"], variables["kwargs"])
    return None


def split_call(function: Any, launch: Launch) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the value of each of the kernel's parameters, and then the options for the compiler."""
    options = {name: value for name, value in launch.keywords.items() if name not in function.arg_names}
    named = {name: value for name, value in launch.keywords.items() if name not in options}
    bound = function.signature.bind(*launch.positional, **named)
    bound.apply_defaults()
    return dict(bound.arguments), options


def _callers() -> Iterator[FrameType]:
    stack = traceback.walk_stack(sys._getframe(2))
    return (frame for frame, _ in itertools.islice(stack, _FRAMES_SEARCHED))
