"""The interpreter's results as a reference for the GPU's.

The two differ by design: in the order of sums and of atomics, in the precision of `dot` and of fused or approximate
arithmetic, and in the values of masked lanes. So a second run shakes all of those, harder than a GPU would. Only
what survives that is held against the GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from . import parts

_ROUNDED = "fadd fsub fmul fdiv fma exp exp2 log log2 sin cos sqrt rsqrt erf dot".split()  # noqa: SIM905
_STEPS = {2: 1, 4: 8, 8: 8}  # by which a result may move, for each width in bytes
_BELOW_TF32 = (1 << 14) - 1  # one bit more than a GPU drops
_MARGIN = 4  # the GPU must differ in so many times as many elements as the shaking does
_FEW = 0.005  # where a float decides something, its last bit can change this share of the elements


class Expected(NamedTuple):
    values: Any
    index: Any = None  # the places of `values` in their buffer, unless they are all of it
    allowed: int = 0  # how many may differ


def shake(interpreter: Any) -> None:
    """`interpreter` is Triton's module."""
    builder, random = interpreter.interpreter_builder, np.random.default_rng(0)

    def shaken(handle: Any) -> Any:
        dtype, data = handle.dtype.scalar, np.array(handle.data)
        if not dtype.is_floating() or data.itemsize not in _STEPS:
            return handle
        bits, steps = data.view(f"i{data.itemsize}"), _STEPS[data.itemsize]
        size, top = bits & np.iinfo(bits.dtype).max, np.iinfo(bits.dtype).max >> dtype.fp_mantissa_width
        is_ordinary = (size > steps) & (size < (top << dtype.fp_mantissa_width) - steps)
        bits += (random.integers(-steps, steps + 1, bits.shape) * is_ordinary).astype(bits.dtype)
        return interpreter.TensorHandle(data, handle.dtype)

    def rough(handle: Any) -> Any:
        if handle.data.dtype != np.float32:
            return handle
        return interpreter.TensorHandle((np.array(handle.data).view("i4") & ~_BELOW_TF32).view("f4"), handle.dtype)

    def dot(real: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        inexact = shaken if "ieee" in str(precision).lower() and a.data.itemsize > 2 else rough
        return real(inexact(a), inexact(b), total, precision, *rest)

    def load(real: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **keywords: Any) -> Any:
        loaded = real(pointers, mask, other, *rest, **keywords)
        if other is None:
            is_loaded = mask if isinstance(mask, np.ndarray) else mask.data
            loaded.data = np.where(is_loaded, loaded.data, np.array(0x3F3F).astype(loaded.data.dtype))
        return loaded

    def add_up(real: Any, this: Any, terms: Any) -> Any:
        return real(this, tl.tensor(shaken(terms.handle), terms.type))

    _around(builder, "create_dot", dot)
    _around(builder, "create_masked_load", load)
    _around(interpreter.ReduceOps, "sum", add_up)
    _around(interpreter.ScanOps, "cumsum", add_up)
    for name in _ROUNDED:
        _around(builder, f"create_{name}", lambda real, *args: shaken(real(*args)))


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if real := getattr(owner, name, None):
        setattr(owner, name, lambda *args, **keywords: wrapper(real, *args, **keywords))


def agreed(plain: list[Expected], shaken: list[Expected], decides: bool) -> tuple[list[Expected], bool | None]:
    """What both runs reached, and whether they agree on all of it. None if that is nothing."""
    pairs = [_common(*pair) for pair in zip(plain, shaken)]
    counts = wrong_counts([other.values for _, other in pairs], [own.values for own, _ in pairs])
    expected = [
        own._replace(allowed=_MARGIN * count + (2 + int(_FEW * len(own.values)) if decides or count else 0))
        for (own, _), count in zip(pairs, counts)
    ]
    return expected, not any(counts) if any(len(each.values) for each in expected) else None


def _common(first: Expected, second: Expected) -> tuple[Expected, Expected]:
    if first.index is None and second.index is None:
        return first, second
    places = [torch.arange(len(each.values)) if each.index is None else each.index for each in (first, second)]
    index, *chosen = map(torch.from_numpy, np.intersect1d(places[0].numpy(), places[1].numpy(), True, True))
    return Expected(picked(first.values, chosen[0]), index), Expected(picked(second.values, chosen[1]), index)


def picked(tensor: Any, index: Any) -> Any:
    """Not every dtype can be indexed."""
    plain = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor if index is None else tensor.view(plain)[index.to(tensor.device)].view(tensor.dtype)


def wrong_counts(got: list[Any], want: list[Any]) -> list[int]:
    lines = parts.differences(dict(enumerate(got)), dict(enumerate(want)))
    counts = {int(line.partition(":")[0]): int(line.split()[1]) for line in lines}
    return [counts.get(at, 0) for at in range(len(want))]


def contradicts(got: list[Any], expected: list[Expected]) -> bool:
    want = [each.values.to(tensor.device) for tensor, each in zip(got, expected)]
    counts = wrong_counts([picked(tensor, each.index) for tensor, each in zip(got, expected)], want)
    return any(count > each.allowed for count, each in zip(counts, expected))


def save(expected: list[Expected], path: str) -> None:
    torch.save([(each.values.clone(), each.index, each.allowed) for each in expected], path)


def load(path: str) -> list[Expected]:
    return [Expected(*row) for row in torch.load(path, weights_only=True)]
