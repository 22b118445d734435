"""Python text for the plain values that kernels use as constants."""

from __future__ import annotations

import math
from typing import Any


def literal_text(value: Any) -> str | None:
    """Return source for `value` that needs no name but `tl`, or None if there is none."""
    import triton.language as tl

    if isinstance(value, tl.constexpr):
        value = value.value
    if type(value) is float and not math.isfinite(value):
        return f"float({str(value)!r})"
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) is tl.dtype:
        name = long_dtype_name(value.name)
        return f"tl.{name}" if hasattr(tl, name) else None
    if type(value) in (tuple, list, getattr(tl, "tuple", tuple)):
        return _sequence_text(value)
    return None


def tuple_text(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def long_dtype_name(name: str) -> str:
    """Turn a name such as `fp16` into `float16`, under which `tl` has that type."""
    return name.replace("fp", "float").replace("bf16", "bfloat16")


def _sequence_text(sequence: Any) -> str | None:
    is_named_tuple = getattr(getattr(sequence, "type", None), "fields", None)
    if is_named_tuple:
        return None
    items = [text for text in map(literal_text, sequence) if text is not None]
    if len(items) != len(sequence):
        return None
    return f"[{', '.join(items)}]" if type(sequence) is list else tuple_text(items)
