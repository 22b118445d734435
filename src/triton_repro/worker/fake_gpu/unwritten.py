"""Knows which values no kernel wrote, because launches are skipped, and tells when the program depends on them."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..protocol import BRANCH_FILE
from ..shared import notes
from . import checks

_MOST_TURNS = 1000

# Each is called with the program's own frame when its flow, or a size, depends on unwritten values.
# The program may then launch more on a GPU. A check of results does not count.
listeners: list[Callable[[FrameType], None]] = []


class Device(NamedTuple):
    """The parts that need torch."""

    mark: Callable[[Sequence[Any], Sequence[Any]], None]  # takes the arguments that a launch writes, and the others
    has_library_kernels: Callable[[], bool]  # for torch's own operators


class _Thread(threading.local):
    is_in_a_check = False


launches = 0  # that were skipped so far
device: Device | None = None  # set once the program has imported torch
_thread = _Thread()
_turns: collections.Counter[tuple[CodeType, int]] = collections.Counter()  # by function and line


def note_launch(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Note that the launch of a jit function was skipped."""
    _count_launch()
    if device:
        from .stores import written_parameters

        given = dict(zip(function.arg_names, args), **keywords)
        names = written_parameters(function)
        written = _flattened(value for name, value in given.items() if name in names)
        others = _flattened(value for name, value in given.items() if name not in names)
        device.mark(list(written), list(others))


def note_compiled_launch(*args: Any, **_: Any) -> None:
    """Stand in for the launcher of a compiled kernel, which may write through any of its arguments."""
    _count_launch()
    if device:
        device.mark(list(_flattened(args)), ())


def _count_launch() -> None:
    global launches
    launches += 1
    checks.note_launch()


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the values, with tuples unpacked, and with the tensor in place of a descriptor or a reinterpretation."""
    for value in values:
        if isinstance(value, (tuple, list)):
            yield from _flattened(value)
        else:
            yield getattr(value, "base", value)


@contextlib.contextmanager
def in_a_check() -> Iterator[None]:
    """Count every use of unwritten values as part of a check of results."""
    was_in_a_check = _thread.is_in_a_check
    _thread.is_in_a_check = True
    try:
        yield
    finally:
        _thread.is_in_a_check = was_in_a_check


def note_use(*, is_whole: bool) -> None:
    """Note that the program reads unwritten values. They are whole if they are integers, truth values or sizes."""
    from . import flow

    if _thread.is_in_a_check:
        return
    torch_launches = device is not None and device.has_library_kernels()
    dependence = flow.find_dependence(sys._getframe(1), is_whole=is_whole, torch_launches=torch_launches)
    if not dependence:
        return
    notes.leave_place(BRANCH_FILE, dependence.frame)
    for listener in listeners:
        listener(dependence.frame)
    if dependence.decides_a_while:
        _count_turn(dependence.frame)


def _count_turn(frame: FrameType) -> None:
    """End a loop that waits for a value which will never be written."""
    place = (frame.f_code, frame.f_lineno)
    _turns[place] += 1
    if _turns[place] > _MOST_TURNS:
        del _turns[place]
        raise RuntimeError("This loop waits for the output of a kernel. With --target, kernels do not run.")
