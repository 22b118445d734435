"""The passes that reduce a launch's grid and tensors. Real contents give way to patterns, which anyone may see."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton_repro.gpu.buffers import with_buffers
from triton_repro.gpu.tensors import holds_real_data
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.dtypes import element_bytes
from triton_repro.model.launch import Buffer, Summary
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.passes import EVERYTHING, Pass

_FILLS = ("zeros", "full", "ramp", "integers", "noise", "addresses", "embedded", "recorded")  # the plainest first
_SMALL_INTEGERS = (1, 2, 16, 128, 1024)
_SHORT_AXIS = 8  # of a grid: up to this size, it is also tried with one program fewer
# These count elements.
_ROOM = 1 << 16  # that a buffer keeps while the code's addresses may still change
_SIZE_STEP = 16  # a trimmed buffer has a multiple of this
_SLOW_TO_FILL = 1 << 24
_MOST_COMPUTED = 1 << 28  # of a ramp or of random integers, which take up to 24 bytes each as they are made

Summaries = Mapping[str, Summary]  # by buffer


@dataclass(frozen=True)
class DataEdit:
    buffer: str | None  # None: the launch itself
    fields: tuple[tuple[str, Any], ...]

    @property
    def key(self) -> DataEdit:
        return self


@dataclass(frozen=True)
class LaunchData:
    """A launch as the engine sees it."""

    case: KernelCase
    summaries: Summaries  # of the real contents
    keeps_room: bool  # the code is still to be reduced, and may then reach further
    extents: tuple[int, ...] = ()  # how far the kernel reaches into each buffer, where that is known

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return launch_of(self.case).buffers

    @property
    def grid(self) -> tuple[int, ...]:
        return launch_of(self.case).grid

    @property
    def elements(self) -> int:
        return sum(buffer.count for buffer in self.buffers)

    @property
    def size(self) -> tuple[int, ...]:
        plainness = sum(_FILLS.index(buffer.fill) for buffer in self.buffers)
        return plainness, math.prod(self.grid), len(self.grid), self.elements

    @property
    def extent(self) -> str:
        return f"grid {self.grid}"

    def apply(self, edits: Sequence[DataEdit]) -> LaunchData:
        fields = {edit.buffer: dict(edit.fields) for edit in reversed(edits)}  # the first edit of each buffer wins
        buffers = tuple(replace(buffer, **fields.get(buffer.name, {})) for buffer in self.buffers)
        case = with_launch(self.case, buffers=buffers, **fields.get(None, {}))
        return replace(self, case=with_buffers(case), extents=())

    def learn(self, outcome: Outcome) -> LaunchData:
        return replace(self, extents=outcome.facts.extents)


def data_passes(data: LaunchData) -> list[Pass[LaunchData]]:
    """List the passes in the order in which they take turns."""
    passes: list[Pass[LaunchData]] = [
        Pass(use_noise, EVERYTHING),  # first, while the failure is still robust
        Pass(shrink_grid, most=1),
        Pass(trim_buffers, EVERYTHING),
        Pass(use_a_pattern, most=1),
    ]
    if not data.keeps_room:  # zeros hide a wrong result from the edits to come, so they wait until the code is small
        passes.append(Pass(use_zeros, EVERYTHING))
    return passes


def shrink_grid(data: LaunchData) -> Iterator[DataEdit]:
    """(64, 8) → (1,);  (64, 8) → (64, 1);  (64, 8) → (32, 8)"""
    grid = data.grid
    grids: list[tuple[int, ...]] = [(1,)]
    for axis, old in enumerate(grid):
        sizes = [1, 2, old // 16, old // 2]
        if old <= _SHORT_AXIS:
            sizes.append(old - 1)
        grids += [(*grid[:axis], size, *grid[axis + 1 :]) for size in sizes if 0 < size < old]
    yield from map(_with_grid, dict.fromkeys(grids))


def trim_buffers(data: LaunchData) -> Iterator[DataEdit]:
    """End each buffer where the kernel stops reaching."""
    if "descriptor" in f"{data.case.source} {data.case.arguments}":  # it would still claim the rest
        return
    least = _ROOM if data.keeps_room else _SIZE_STEP
    for buffer, extent in zip(data.buffers, data.extents, strict=False):
        count = max(least, math.ceil(extent / _SIZE_STEP) * _SIZE_STEP)
        if count < buffer.count and buffer.fill != "addresses":
            yield DataEdit(buffer.name, (("count", count),))


def use_noise(data: LaunchData) -> Iterator[DataEdit]:
    """Replace real floats by seeded noise of about their size."""
    for buffer in data.buffers:
        if buffer.fill == "recorded" and "float" in buffer.dtype:
            yield _filled(buffer, "noise", _noise_like(buffer, data.summaries.get(buffer.name)))
    if data.elements > _SLOW_TO_FILL:  # one step in place of two
        yield _with_grid((1,))


def use_a_pattern(data: LaunchData) -> Iterator[DataEdit]:
    """Replace real contents by a constant, a ramp or random numbers."""
    for buffer in filter(holds_real_data, data.buffers):
        if "float" in buffer.dtype:
            yield from _float_patterns(buffer)
        else:
            yield from _integer_patterns(buffer, data.summaries.get(buffer.name))


def use_zeros(data: LaunchData) -> Iterator[DataEdit]:
    """Replace any contents by zeros."""
    yield from (_filled(buffer, "zeros") for buffer in data.buffers if buffer.fill != "zeros")


def _with_grid(grid: tuple[int, ...]) -> DataEdit:
    return DataEdit(None, (("grid", grid),))


def _filled(buffer: Buffer, fill: str, details: str = "") -> DataEdit:
    return DataEdit(buffer.name, (("fill", fill), ("details", details)))


def _seed(buffer: Buffer) -> str:
    return f"seed={buffer.name.removeprefix('b')}"


def _noise_like(buffer: Buffer, summary: Summary | None) -> str:
    """Write the arguments of `noise`. One digit of the spread and the mean says next to nothing about the data."""
    arguments = [_seed(buffer)]
    if summary:
        scale = float(f"{summary.spread:.1g}")
        mean = float(f"{summary.mean:.1g}")
        if scale != 1:
            arguments.append(f"scale={scale}")
        if abs(mean) > scale / 4:
            arguments.append(f"mean={mean}")
    return ", ".join(arguments)


def _float_patterns(buffer: Buffer) -> Iterator[DataEdit]:
    yield _filled(buffer, "noise", _seed(buffer))
    yield _filled(buffer, "full", "1")
    yield _filled(buffer, "zeros")
    for word in ("inf", "-inf", "nan"):
        yield _filled(buffer, "full", f"float({word!r})")


def _integer_patterns(buffer: Buffer, summary: Summary | None) -> Iterator[DataEdit]:
    """Yield first the patterns that owe nothing to the data. The rest show one digit of each end of its range."""
    least = int(summary.low) if summary else 0
    greatest = int(summary.high) if summary else _SMALL_INTEGERS[-1]
    # Rounded inwards, indexes stay valid.
    high = _rounded_down(greatest)
    low = min(_rounded_up(least), high)
    yield _filled(buffer, "zeros")
    for value in _SMALL_INTEGERS:
        if value <= greatest:
            yield _filled(buffer, "full", str(value))
    if buffer.count <= _MOST_COMPUTED:
        yield _filled(buffer, "ramp", "0, 1")
        step = (high - low) // max(1, buffer.count - 1)
        if step > 1:
            yield _filled(buffer, "ramp", f"{low}, {step}")
        yield _filled(buffer, "integers", f"{_seed(buffer)}, low={low}, high={min(high, 2**62)}")
    # Rounded outwards, an index that is just out of bounds stays so.
    for value in dict.fromkeys([high, low, _rounded_up(greatest), _rounded_down(least)]):
        if abs(value) < 2**53 and _can_hold(buffer, value):  # a summary holds floats, which are exact up to there
            yield _filled(buffer, "full", str(value))


def _rounded_down(value: int) -> int:
    """4097 → 4000;  -35 → -40"""
    unit: int = 10 ** (len(str(abs(value))) - 1)
    return value // unit * unit


def _rounded_up(value: int) -> int:
    """4097 → 5000;  -35 → -30"""
    return -_rounded_down(-value)


def _can_hold(buffer: Buffer, value: int) -> bool:
    bits = 8 * element_bytes(buffer.dtype)
    if buffer.dtype.startswith("uint"):
        return value.bit_length() <= bits
    return value.bit_length() < bits
