"""Describes an exception in the same way for the program and for a probe, so that the two can be compared."""

from __future__ import annotations

import os
import traceback
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol.common import RaisedError

_TEXT_LIMIT = 20_000
_CHAIN_LIMIT = 50
_FRAMES_KEPT = 8


def causes(error: BaseException | None, until: BaseException | None = None) -> list[BaseException]:
    """Return the exception and its causes, outermost first, and stop before `until`."""
    chain: list[BaseException] = []
    while error is not None and error is not until and len(chain) < _CHAIN_LIMIT:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def describe_chain(error: BaseException, until: BaseException | None = None) -> list[RaisedError]:
    return [_describe(cause) for cause in causes(error, until)]


def class_names(error: BaseException) -> list[str]:
    """Return the names of the exception's class and of its bases."""
    return [kind.__name__ for kind in type(error).__mro__]


def _describe(error: BaseException) -> RaisedError:
    import triton

    folder = os.path.dirname(triton.__file__) + os.sep
    in_triton = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    # A CompilationError's str() quotes the kernel; the reason alone is in `error_message`.
    reason = getattr(error, "error_message", error)
    return {
        "types": class_names(error),
        "text": str(reason or "")[:_TEXT_LIMIT],
        "frames": [
            (frame.name, f"triton/{frame.filename.removeprefix(folder)}:{frame.lineno}", frame.line)
            for frame in reversed(in_triton[-_FRAMES_KEPT:])
        ],
    }
