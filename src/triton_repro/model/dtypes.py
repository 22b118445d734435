"""What the name of an element's type tells, as torch or MLIR spells it."""

import re


def element_bytes(dtype: str) -> int:
    """float16 → 2;  f8E4M3FN → 1;  bool → 1"""
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1
