"""Experiments on a launch inside the program: measures what its control changes, or spoils its results."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..shared import compat
from . import calls, controls

_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by compiled kernel


def twin_of(kernel: Any) -> Any:
    """Return the same kernel, compiled under its control and loaded."""
    if kernel not in _twins:
        source = kernel.src
        twin = controls.compile_under_control(
            lambda options: compat.compiler_module().compile(source, kernel.metadata.target, options),
            source,
            calls.options_of(kernel),
        )
        twin._init_handles()
        _twins[kernel] = twin
    return _twins[kernel]


def gap_between(tensors: list[Any], launches: list[Callable[[], object]]) -> float:
    """Make two launches on the same tensors, and put their contents back. Return the greatest relative difference.

    It is measured as parts.py does, against an element's size plus the mean size in its buffer.
    """
    buffers = _buffers_of(tensors)
    before = [buffer.clone() for buffer in buffers]
    results = []
    for launch in launches:
        try:
            launch()
            torch.cuda.synchronize()
            results.append([buffer.clone() for buffer in buffers])
        finally:
            for buffer, contents in zip(buffers, before):
                buffer.copy_(contents)
    return max(map(_gap, *results), default=0.0)


def spoil(tensors: list[Any]) -> None:
    """Change each value in these tensors' buffers. Zero and one are still safe as indexes."""
    for buffer in _buffers_of(tensors):
        buffer.copy_(buffer == 0)


def _buffers_of(tensors: list[Any]) -> list[Any]:
    """List each buffer once, however many of the tensors share it."""
    storages = {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors}
    return [_whole_buffer(tensor) for tensor in storages.values()]


def _whole_buffer(tensor: Any) -> Any:
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    return raw[: raw.numel() - raw.numel() % tensor.element_size()].view(tensor.dtype)


def _gap(got: Any, want: Any) -> float:
    if torch.equal(got.view(torch.uint8), want.view(torch.uint8)):
        return 0.0
    if not want.is_floating_point():
        return 1.0
    a = got.double()
    b = want.double()
    typical = b[b.isfinite() & (b != 0)].abs().mean().nan_to_num()
    differ = (a != b) & ~(a.isnan() & b.isnan())
    gap = ((a - b).abs() / (b.abs() + typical)).where(differ, 0.0).max().item()
    return min(gap, 1.0) if math.isfinite(gap) else 1.0
