"""Describes an exception in the same way for the program and for a probe, so that the two can be compared."""

from __future__ import annotations

import os
import traceback
from typing import Any

_TEXT_LIMIT = 20_000


def describe_chain(error: BaseException | None, until: BaseException | None = None) -> list[dict[str, Any]]:
    """The exception and its causes, outermost first, each with the innermost frame inside Triton."""
    import triton

    folder = os.path.dirname(triton.__file__) + os.sep
    chain: list[dict[str, Any]] = []
    while error is not None and error is not until and len(chain) < 50:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        chain.append(
            {
                "types": [kind.__name__ for kind in type(error).__mro__],
                # A CompilationError's str() quotes the kernel; the reason alone is in `error_message`.
                "text": str(getattr(error, "error_message", error) or "")[:_TEXT_LIMIT],
                "frames": [[f.name, f"triton/{f.filename[len(folder) :]}:{f.lineno}", f.line] for f in frames[:-9:-1]],
            }
        )
        error = error.__cause__ or error.__context__
    return chain
