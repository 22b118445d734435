"""What one release lets through and others refuse. A bisect would see that refusal in place of the bug."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import NamedTuple

from triton_repro.lang.python.syntax import called_name
from triton_repro.reducer.python.types import Constant, Tensor, Type

DOT_FLOOR = 16  # the smallest size of a dot that every release takes
NARROW_DOT_FLOOR = 32  # along K, for 8-bit operands


class Breaches(NamedTuple):
    """How far a kernel breaks each rule. A reduction may go as far as its original, and no further."""

    # By how much its smallest dot is below the floor.
    dot_m: int = 0
    dot_k: int = 0
    dot_n: int = 0
    mixed_compare_and_swap: bool = False

    def exceed(self, allowed: Breaches) -> bool:
        return any(own > limit for own, limit in zip(self, allowed, strict=True))


def rule_breaches(types: Mapping[ast.AST, Type]) -> Breaches:
    """Measure the breaches of the kernel whose expressions have these types."""
    m = k = n = 0
    is_mixed = False
    for call in (node for node in types if isinstance(node, ast.Call)):
        match called_name(call), [types.get(argument) for argument in call.args]:
            case "dot", [Tensor(shape=[*_, rows, depth]) as left, Tensor(shape=[*_, _, columns]), *_]:
                m = max(m, DOT_FLOOR - rows)
                k = max(k, (NARROW_DOT_FLOOR if left.has_8_bits else DOT_FLOOR) - depth)
                n = max(n, DOT_FLOOR - columns)
            case "atomic_cas", [pointer, expected, new, *_]:
                # Unlike the other memory operations, it neither casts nor broadcasts its operands.
                forms = {_dtype_and_shape(operand) for operand in (pointer, expected, new)}
                is_mixed = is_mixed or len(forms) > 1
    return Breaches(m, k, n, is_mixed)


def _dtype_and_shape(kind: Type | None) -> object:
    if isinstance(kind, Constant):
        return "int32" if kind.text.lstrip("-").isdigit() else "fp32", ()
    return (kind.dtype, kind.shape) if isinstance(kind, Tensor) else kind
