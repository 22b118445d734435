"""Reduces a launch's grid and tensors. Real contents give way to patterns, which anyone may see."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton_repro.gpu.script import with_buffers
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.launch import Buffer, Summary
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.passes import EVERYTHING, Pass

_FILLS = ("zeros", "full", "ramp", "integers", "noise", "addresses", "embedded", "recorded")  # the plainest first
_SMALL = (1, 2, 16, 128, 1024)
_SLOW_TO_FILL = 1 << 24  # elements
_MOST_COMPUTED = 1 << 28  # elements of a ramp or of random integers, which take up to 24 bytes each as they are made

Summaries = Mapping[str, Summary]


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
    extents: tuple[int, ...] = ()  # how far the kernel reaches into each buffer, where that is known

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return launch_of(self.case).buffers

    @property
    def size(self) -> tuple[int, ...]:
        grid = launch_of(self.case).grid
        plainness = sum(_FILLS.index(buffer.fill) for buffer in self.buffers)
        return plainness, math.prod(grid), len(grid), sum(buffer.count for buffer in self.buffers)

    @property
    def extent(self) -> str:
        return f"grid {launch_of(self.case).grid}"

    def apply(self, edits: Sequence[DataEdit]) -> LaunchData:
        fields = {edit.buffer: dict(edit.fields) for edit in reversed(edits)}
        buffers = tuple(replace(buffer, **fields.get(buffer.name, {})) for buffer in self.buffers)
        return LaunchData(with_buffers(with_launch(self.case, buffers=buffers, **fields.get(None, {}))))

    def learn(self, outcome: Outcome) -> LaunchData:
        return replace(self, extents=outcome.facts.extents)


def data_passes(summaries: Summaries, least: int) -> list[Pass[LaunchData]]:
    """No buffer is cut to fewer than `least` elements."""

    def shrink_grid(data: LaunchData) -> Iterator[DataEdit]:
        """(64, 8) → (1,);  (64, 8) → (64, 1);  (64, 8) → (32, 8)"""
        grid = launch_of(data.case).grid
        smaller = [(1,)] + [
            (*grid[:axis], size, *grid[axis + 1 :])
            for axis, old in enumerate(grid)
            for size in (1, 2, old // 16, old // 2, *([old - 1] if old <= 8 else []))
            if 0 < size < old
        ]
        yield from (DataEdit(None, (("grid", each),)) for each in dict.fromkeys(smaller))

    def trim_buffers(data: LaunchData) -> Iterator[DataEdit]:
        """A buffer ends where the kernel stops reaching. A descriptor would still claim the rest."""
        if "descriptor" not in f"{data.case.source} {data.case.arguments}":
            for buffer, extent in zip(data.buffers, data.extents, strict=False):
                if (count := max(least, -(-extent // 16) * 16)) < buffer.count and buffer.fill != "addresses":
                    yield DataEdit(buffer.name, (("count", count),))

    def use_noise(data: LaunchData) -> Iterator[DataEdit]:
        """Real floats → seeded noise of about their size."""
        for buffer in data.buffers:
            if buffer.fill == "recorded" and "float" in buffer.dtype:
                yield _filled(buffer, "noise", _noise_like(buffer, summaries.get(buffer.name)))
        if sum(buffer.count for buffer in data.buffers) > _SLOW_TO_FILL:  # one step in place of two
            yield DataEdit(None, (("grid", (1,)),))

    def use_zeros(data: LaunchData) -> Iterator[DataEdit]:
        yield from (_filled(buffer, "zeros") for buffer in data.buffers if buffer.fill != "zeros")

    def use_a_pattern(data: LaunchData) -> Iterator[DataEdit]:
        for buffer in data.buffers:
            if buffer.fill in ("recorded", "embedded"):
                yield from (_filled(buffer, *pattern) for pattern in _patterns(buffer, summaries.get(buffer.name)))

    return [
        Pass(use_noise, EVERYTHING),  # first, while the failure is still robust
        Pass(shrink_grid, most=1),
        Pass(trim_buffers, EVERYTHING),
        Pass(use_a_pattern, most=1),
        # Zeros hide a wrong result from the edits to come, so they wait until the code is small.
        *([Pass(use_zeros, EVERYTHING)] if least < _SMALL[-1] else []),
    ]


def _filled(buffer: Buffer, fill: str, details: str = "") -> DataEdit:
    return DataEdit(buffer.name, (("fill", fill), ("details", details)))


def _noise_like(buffer: Buffer, summary: Summary | None) -> str:
    """One digit of the spread and the mean says next to nothing about the data."""
    details = f"seed={buffer.name[1:]}"
    scale, mean = (float(f"{value:.1g}") for value in (summary.spread, summary.mean)) if summary else (1.0, 0.0)
    return details + (f", scale={scale}" if scale != 1 else "") + (f", mean={mean}" if abs(mean) > scale / 4 else "")


def _patterns(buffer: Buffer, summary: Summary | None) -> Iterator[tuple[str, str]]:
    """Those that owe nothing to the data come first; the rest show its least and greatest value."""
    if "float" in buffer.dtype:
        yield from [("noise", f"seed={buffer.name[1:]}"), ("full", "1"), ("zeros", "")]
        yield from (("full", f"float({word!r})") for word in ("inf", "-inf", "nan"))
        return
    low, high = (int(summary.low), int(summary.high)) if summary else (0, _SMALL[-1])
    yield "zeros", ""
    yield from (("full", str(value)) for value in _SMALL if value <= high)
    if buffer.count <= _MOST_COMPUTED:
        yield "ramp", "0, 1"
        if (step := (high - low) // max(1, buffer.count - 1)) > 1:
            yield "ramp", f"{low}, {step}"
        yield "integers", f"seed={buffer.name[1:]}, low={low}, high={min(high, 2**62)}"
    yield from (("full", str(value)) for value in dict.fromkeys([high, low]) if abs(value) < 2**53)
