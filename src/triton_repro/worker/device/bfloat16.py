"""Triton's interpreter keeps bfloat16 as raw bits, and computes on those as integers. This makes it real."""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl


def install(builder: Any, handle: Any) -> None:
    def widened(value: Any) -> Any:
        if isinstance(value, handle) and value.dtype.scalar.is_bf16():
            return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        return value

    def narrowed(data: Any) -> Any:
        bits = np.array(data, np.float32).view(np.uint32)
        return handle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)

    def in_float32(real: Any, like: int) -> Any:
        """The result has the type of argument `like`, unless it is a comparison's."""

        def compute(*args: Any) -> Any:
            result = real(*map(widened, args))
            narrow = args[like].dtype.scalar.is_bf16() and result.data.dtype == np.float32
            return narrowed(result.data) if narrow else result

        return compute

    def casting(real: Any) -> Any:
        def cast(value: Any, wanted: Any, *rest: Any) -> Any:
            if wanted.scalar.is_bf16():
                return narrowed(real(widened(value), tl.float32, *rest).data)
            return real(widened(value), wanted, *rest)

        return cast

    for name, like in (("binary_op", 0), ("unary_op", 0), ("ternary_op", 1), ("create_dot", 2), ("create_fma", 2)):
        setattr(builder, name, in_float32(getattr(builder, name), like))
    builder.cast_impl, builder.create_fp_to_fp = casting(builder.cast_impl), casting(builder.create_fp_to_fp)
    builder.get_bf16 = lambda value: narrowed([value])
