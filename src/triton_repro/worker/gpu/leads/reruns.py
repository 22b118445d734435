"""Finds the tensors that a second run of the same programs changes again, as an autotuner's trial runs would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from ..memory import Memory
    from .views import View


class Reruns:
    def __init__(self, views: list[View], restored: Sequence[str], memory: Memory) -> None:
        """Prepare before the first run. `restored` names the parameters that the autotuner puts back."""
        self._memory = memory
        self._views = [view for view in views if view.name not in restored]
        self._at_first = {view: self._tensor(view).clone() for view in views if view.name in restored}
        self._between: dict[int, Any] = {}  # the bytes within reach, by buffer

    def start_again(self) -> None:
        for view, contents in self._at_first.items():
            self._tensor(view).copy_(contents)
        for index, count in enumerate(self._memory.extents()):
            self._between[index] = _bytes(self._memory.buffer(index)[:count]).copy()

    def changed(self) -> list[View]:
        """Return the views that the second run has changed."""
        return [view for view in self._views if self._is_changed(view)]

    def _is_changed(self, view: View) -> bool:
        buffer = self._memory.buffer(view.spec["buffer"])
        before = self._between[view.spec["buffer"]]
        addresses = np.flatnonzero(_bytes(buffer)[: before.size] != before) + buffer.data_ptr()
        return bool((view.overshoot(view.offsets(addresses)) == 0).any())

    def _tensor(self, view: View) -> Any:
        """Return a view's bytes, with one more axis for those of each element."""
        spec = view.spec
        raw = self._memory.buffer(spec["buffer"]).view(torch.uint8)[spec["offset"] * spec["width"] :]
        return raw.as_strided([*spec["shape"], spec["width"]], [*(each * spec["width"] for each in spec["strides"]), 1])


def _bytes(tensor: Any) -> Any:
    return tensor.view(torch.uint8).numpy()
