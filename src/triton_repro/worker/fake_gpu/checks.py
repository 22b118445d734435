"""With `--target`, no kernel runs, so a check of its results fails, and would hide a crash that comes after it.

A check that fails therefore asks here whether to go on. It does go on only after a skipped launch, and only in a
function that has read a tensor's values since.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..protocol import SKIPPED_LAUNCH_FILE
from ..shared import settings
from ..shared.origins import OUR_PACKAGE, module_of, package_of

STRICT_PACKAGES = ("torch", "triton", "numpy", "_pytest", OUR_PACKAGE)  # their own checks are never passed over
_MOST_PASSES = 1000  # for one line, so that a loop which only a check ends does end
_NAME_OF_A_HELPER = "assert|check|verif|compar|close|expect"

launched = False
_readers: set[CodeType] = set()  # the functions that were running when a tensor's values were read
_passes: collections.Counter[tuple[CodeType, int]] = collections.Counter()  # by function and line


def note_launch(*_: Any, **__: Any) -> None:
    """Note that a launch was skipped. From here on, the program works with outputs that nobody wrote."""
    global launched
    if not launched:
        launched = True
        leave_note(SKIPPED_LAUNCH_FILE)


def leave_note(name: str, text: str = "") -> None:
    """Write a file among the records, if the run has a folder for those."""
    if folder := settings.for_hook()["folder"]:
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "w") as file:
            file.write(text)


def note_read() -> None:
    """Note that the caller, and so each of its callers, has read a tensor's values."""
    _readers.update(frame.f_code for frame in _stack(sys._getframe(1)))


def answering(real: Callable[..., Any], *, answer: object, reads: bool = True) -> Callable[..., Any]:
    """Wrap a comparison so that it gives the program `answer` once a launch has been skipped."""

    @functools.wraps(real)
    def compare(*args: Any, **keywords: Any) -> Any:
        if launched and reads:
            note_read()
        if launched and goes_on(sys._getframe(1)):
            return answer
        return real(*args, **keywords)

    return compare


def forgiving(real: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function such as `assertEqual` so that its AssertionError may be passed over."""

    @functools.wraps(real)
    def check(*args: Any, **keywords: Any) -> Any:
        try:
            return real(*args, **keywords)
        except AssertionError:
            if not goes_on(sys._getframe(1)):
                raise

    return check


def goes_on(frame: FrameType) -> bool:
    """Tell whether to pass over a check that has failed in `frame`."""
    if not launched or package_of(module_of(frame)) in STRICT_PACKAGES:
        return False
    if any(module_of(each) == "triton.compiler.code_generator" for each in _stack(frame)):
        return False
    if "torch" in sys.modules and not _has_seen_values(frame):  # without torch, we see no reads
        return False
    _passes[frame.f_code, frame.f_lineno] += 1
    return _passes[frame.f_code, frame.f_lineno] <= _MOST_PASSES


def _has_seen_values(frame: FrameType) -> bool:
    if frame.f_code in _readers:
        return True
    # A helper may be handed a number that its caller read. One that holds an unread tensor checks its shape or type.
    is_helper = re.search(_NAME_OF_A_HELPER, frame.f_code.co_name) and not _holds_a_tensor(frame)
    return bool(is_helper) and frame.f_back is not None and frame.f_back.f_code in _readers


def _holds_a_tensor(frame: FrameType) -> bool:
    return any(hasattr(type(value), "data_ptr") for value in frame.f_locals.values())


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
