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
_JUNK = 0x3F3F  # for masked lanes
_MARGIN = 4  # the GPU must differ in so many times as many elements as the shaking does
_FEW = 0.005  # where a float decides something, its last bit can change this share of the elements


class Expected(NamedTuple):
    values: Any
    index: Any = None  # the places of `values` in their buffer, unless they are all of it
    allowed: int = 0  # how many may differ


class Agreement(NamedTuple):
    """What a plain and a shaken run both reached."""

    expected: list[Expected]
    is_steady: bool | None  # they agree on all of it; None if they reached nothing


def shake(interpreter: Any) -> None:
    """Patch Triton's module `interpreter`, so that it computes differently wherever a GPU may."""
    builder = interpreter.interpreter_builder
    random = np.random.default_rng(0)

    def shaken(handle: Any) -> Any:
        """Move each float by a few steps, but not across zero or to infinity."""
        dtype = handle.dtype.scalar
        data = np.array(handle.data)
        if not dtype.is_floating() or data.itemsize not in _STEPS:
            return handle
        steps = _STEPS[data.itemsize]
        bits = data.view(f"i{data.itemsize}")
        all_but_the_sign = np.iinfo(bits.dtype).max
        size = bits & all_but_the_sign
        infinity = all_but_the_sign >> dtype.fp_mantissa_width << dtype.fp_mantissa_width
        is_ordinary = (size > steps) & (size < infinity - steps)
        bits += np.where(is_ordinary, random.integers(-steps, steps + 1, bits.shape), 0).astype(bits.dtype)
        return interpreter.TensorHandle(data, handle.dtype)

    def below_tf32(handle: Any) -> Any:
        if handle.data.dtype != np.float32:
            return handle
        bits = np.array(handle.data).view("i4") & ~_BELOW_TF32
        return interpreter.TensorHandle(bits.view("f4"), handle.dtype)

    def dot(real: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        inexact = shaken if "ieee" in str(precision).lower() and a.data.itemsize > 2 else below_tf32
        return real(inexact(a), inexact(b), total, precision, *rest)

    def load(real: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **keywords: Any) -> Any:
        loaded = real(pointers, mask, other, *rest, **keywords)
        if other is None:
            is_loaded = mask if isinstance(mask, np.ndarray) else mask.data
            loaded.data = np.where(is_loaded, loaded.data, np.array(_JUNK).astype(loaded.data.dtype))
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


def agreed(
    plain: list[Expected], shaken: list[Expected], tolerance: float | None, *, a_float_decides: bool
) -> Agreement:
    """Compare the two runs, and allow the GPU to differ where they do."""
    pairs = [_common(*pair) for pair in zip(plain, shaken)]
    counts = wrong_counts([other.values for _, other in pairs], [own.values for own, _ in pairs], tolerance)
    expected = []
    for (own, _), count in zip(pairs, counts):
        allowed = _MARGIN * count
        if a_float_decides or count:
            allowed += 2 + int(_FEW * len(own.values))
        expected.append(own._replace(allowed=allowed))
    if not any(len(each.values) for each in expected):
        return Agreement(expected, is_steady=None)
    return Agreement(expected, is_steady=not any(counts))


def _common(first: Expected, second: Expected) -> tuple[Expected, Expected]:
    """Cut both down to the elements that both have."""
    if first.index is None and second.index is None:
        return first, second
    places = [torch.arange(len(each.values)) if each.index is None else each.index for each in (first, second)]
    common = np.intersect1d(places[0].numpy(), places[1].numpy(), assume_unique=True, return_indices=True)
    index, in_first, in_second = map(torch.from_numpy, common)
    return Expected(picked(first.values, in_first), index), Expected(picked(second.values, in_second), index)


def picked(tensor: Any, index: Any) -> Any:
    """Return `tensor[index]`, or all of it for None. It goes by way of integers, since not every dtype has indexing."""
    plain = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor if index is None else tensor.view(plain)[index.to(tensor.device)].view(tensor.dtype)


def wrong_counts(got: list[Any], want: list[Any], tolerance: float | None) -> list[int]:
    """Return how many elements of each buffer differ, by the rule that a script has."""
    counts = [0 for _ in want]
    for position, _, _, wrong in parts.wrong_elements(dict(enumerate(got)), dict(enumerate(want)), tolerance):
        counts[position] = wrong.sum().item()
    return counts


def contradicts(got: list[Any], expected: list[Expected], tolerance: float | None) -> bool:
    """Tell whether more elements of some buffer differ than is allowed."""
    want = [each.values.to(tensor.device) for tensor, each in zip(got, expected)]
    counts = wrong_counts([picked(tensor, each.index) for tensor, each in zip(got, expected)], want, tolerance)
    return any(count > each.allowed for count, each in zip(counts, expected))


def save(expected: list[Expected], path: str) -> None:
    torch.save([(each.values.clone(), each.index, each.allowed) for each in expected], path)


def load(path: str) -> list[Expected]:
    return [Expected(*row) for row in torch.load(path, weights_only=True)]
