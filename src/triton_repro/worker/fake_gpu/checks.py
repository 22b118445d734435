"""With `--target`, no kernel runs, so a check of its results fails, and would hide a crash that comes after it.

A check that fails therefore asks here whether to go on. It does go on only after a skipped launch, and only in a
function that has read a tensor's values since.
"""

from __future__ import annotations

import collections
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..protocol import SKIPPED_LAUNCH_FILE
from ..shared import notes
from ..shared.origins import OUR_PACKAGE, module_of, package_of

STRICT_PACKAGES = ("torch", "triton", "numpy", "_pytest", OUR_PACKAGE)  # their own checks are never passed over
_MOST_PASSES = 1000  # for one line, so that a loop which only a check ends does end
_NAME_OF_A_HELPER = "assert|check|verif|compar|close|expect"

launched = False  # a launch has been skipped, or an operator that the CPU does not compute
_readers: set[CodeType] = set()  # the functions that were running when a tensor's values were read
_passes: collections.Counter[tuple[CodeType, int]] = collections.Counter()  # by function and line


def note_launch() -> None:
    """Note that a launch was skipped. From here on, the program works with outputs that nobody wrote."""
    note_uncomputed()
    _leave_note_of_a_launch()


@functools.cache
def _leave_note_of_a_launch() -> None:
    notes.leave(SKIPPED_LAUNCH_FILE)


def note_uncomputed() -> None:
    """Note that some values were not computed, so that a check of them may fail."""
    global launched
    launched = True


def note_read() -> None:
    """Note that the caller, and so each of its callers, has read a tensor's values."""
    _readers.update(frame.f_code for frame in _stack(sys._getframe(1)))


def answering(real: Callable[..., Any], instead: Callable[..., Any], *, reads: bool = True) -> Callable[..., Any]:
    """Wrap a comparison so that the program calls `instead` once a launch has been skipped."""

    @functools.wraps(real)
    def compare(*args: Any, **keywords: Any) -> Any:
        if launched and reads:
            note_read()
        if launched and goes_on(sys._getframe(1)):
            return instead(*args, **keywords)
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
