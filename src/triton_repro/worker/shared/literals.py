"""Python text for the plain values that kernels use as constants."""

from __future__ import annotations

import math
from typing import Any


def literal_text(value: Any) -> str | None:
    """Text that needs no name but `tl`, or None when the value has no such spelling."""
    import triton.language as tl

    if isinstance(value, tl.constexpr):
        value = value.value
    if type(value) is float and not math.isfinite(value):
        return f"float({str(value)!r})"
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) is tl.dtype:
        name = value.name.replace("fp", "float").replace("bf16", "bfloat16")
        return f"tl.{name}" if hasattr(tl, name) else None
    if type(value) in (tuple, list, getattr(tl, "tuple", tuple)):
        if getattr(getattr(value, "type", None), "fields", None):
            return None  # a named tuple
        items = [text for text in map(literal_text, value) if text is not None]
        if len(items) == len(value):
            return f"[{', '.join(items)}]" if type(value) is list else tuple_text(items)
    return None


def tuple_text(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
