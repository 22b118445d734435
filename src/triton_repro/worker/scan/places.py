"""Finds the line of the program's own code at which something happened, and the calls that led there."""

from __future__ import annotations

import os
import traceback
from types import FrameType, TracebackType
from typing import TYPE_CHECKING

from ..shared.origins import OUR_PACKAGE, is_in_standard_library, module_of, package_of
from .handlers import is_last_statement

if TYPE_CHECKING:
    from ..protocol.scan import PlaceData

_NOT_THE_PROGRAM = ("_pytest", "pytest", "pluggy", "xdist", "execnet", "numpy", "torch", "triton", OUR_PACKAGE)
_MAKES_CHECKS = ("_pytest", "unittest", "numpy.testing", "torch.testing", "triton.testing", OUR_PACKAGE)
_TRACEBACK_LIMIT = 3000  # characters, from its end


def of_error(error: BaseException) -> PlaceData | None:
    """Return where the program's own code raised `error`, or made the call that did."""
    start: TracebackType | None = error.__traceback__
    while start and not _is_the_programs(start.tb_frame):
        start = start.tb_next
    lines = traceback.format_exception(type(error), error, start)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return _place(error.filename, error.lineno, lines)
    own = [(frame, line) for frame, line in traceback.walk_tb(start) if _is_the_programs(frame)]
    if not own:
        return None
    frame, line = own[-1]
    return _place(frame.f_code.co_filename, line, lines)


def of_frame(innermost: FrameType) -> PlaceData:
    """Return the line that the program's own code is at, with its own callers."""
    stack = list(traceback.walk_stack(innermost))
    own = [(frame, line) for frame, line in stack if _is_the_programs(frame)] or stack[:1]
    frame, line = own[0]
    return _place(frame.f_code.co_filename, line, traceback.StackSummary.extract(reversed(own)).format())


def of_function(function: object) -> PlaceData | None:
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return _place(code.co_filename, code.co_firstlineno, []) if code else None


def is_last_check(error: BaseException, function: object) -> bool:
    """Tell whether `error` is a failed check after which `function`, and all that it has called, had nothing to do."""
    if not isinstance(error, AssertionError) and type(error).__name__ != "Failed":
        return False
    calls = list(traceback.walk_tb(error.__traceback__))
    codes = [frame.f_code for frame, _ in calls]
    code = getattr(function, "__code__", None)
    if code not in codes:
        return False
    return all(
        module_of(frame).startswith(_MAKES_CHECKS) or is_last_statement(frame.f_code.co_filename, line)
        for frame, line in calls[codes.index(code) :]
    )


def _is_the_programs(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_pythons = is_in_standard_library(file) or file.startswith("<frozen")
    return not is_pythons and package_of(_real_module_of(frame)) not in _NOT_THE_PROGRAM


def _real_module_of(frame: FrameType) -> str:
    """Return the name of a frame's module, also if `python -m` runs that as `__main__`."""
    return getattr(frame.f_globals.get("__spec__"), "name", None) or module_of(frame)


def _place(file: str, line: int, lines: list[str]) -> PlaceData:
    text = "".join(lines)
    if len(text) > _TRACEBACK_LIMIT:
        text = "...\n" + text[-_TRACEBACK_LIMIT:].split("\n", 1)[-1]
    return {"file": file if file.startswith("<") else os.path.abspath(file), "line": line, "traceback": text}
