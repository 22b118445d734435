"""Holds each access against the view that its pointer came from, and notes how the kernel uses each view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .events import Access, Notes, is_loaded

if TYPE_CHECKING:
    from ...protocol.gpu import FoundLead, LeadKind, TensorUse, ViewSpec
    from ..memory import Memory

Program = tuple[int, ...]

_MOST_SEARCHED = 1 << 24  # elements of a view, for a NaN


class View:
    """A tensor as the program passed it. Offsets count elements from its first."""

    def __init__(self, spec: ViewSpec, buffer: Any) -> None:
        self.spec = spec
        self.name = spec["argument"]
        self.start = buffer.data_ptr() + spec["offset"] * spec["width"]
        sizes = enumerate(zip(spec["shape"], spec["strides"]))
        self._axes = sorted(
            ((stride, size, axis) for axis, (size, stride) in sizes if size > 1 and stride), reverse=True
        )
        self.last = sum(stride * (size - 1) for stride, size, _ in self._axes)
        self._has_gaps = self.last + 1 != math.prod(size for _, size, _ in self._axes)

    def offsets(self, addresses: Any) -> Any:
        return (addresses.astype(np.int64) - self.start) // self.spec["width"]

    def overshoot(self, offsets: Any) -> Any:
        """Return how far each offset is past the element before it: 0 inside the view, and negative before it."""
        if not self._has_gaps:
            return offsets - np.clip(offsets, 0, self.last)
        for stride, size, _ in self._axes:
            offsets = offsets - np.clip(offsets // stride, 0, size - 1) * stride
        return offsets

    def index_of(self, offset: int) -> list[int]:
        index = [0 for _ in self.spec["shape"]]
        for stride, size, axis in self._axes:
            index[axis] = min(offset // stride, size - 1)
            offset -= index[axis] * stride
        return index

    def count_among(self, elements: Any, last: int) -> int:
        """Count the view's nonzero `elements`, which are those of its buffer. None is past the offset `last`."""
        shape = list(self.spec["shape"])
        if self._axes:
            major = self._axes[0][2]
            shape[major] = self.index_of(last)[major] + 1
        return int(self.within(torch.from_numpy(elements), shape).count_nonzero())

    def within(self, buffer: Any, shape: Sequence[int] | None = None) -> Any:
        """Return the view's elements of a flat tensor, or only those of a smaller `shape`."""
        return buffer[self.spec["offset"] :].as_strided(shape or self.spec["shape"], self.spec["strides"])


class _Use:
    """What the kernel has done with one view so far."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.is_read = False
        self.steps: set[int] = set()
        self.stepped_at: set[tuple[Program, int]] = set()
        self.store_line = 0
        self.stored: dict[Program, tuple[int, int]] = {}  # the least and greatest offset
        self.is_irregular = False  # the data decides what is written, or an atomic writes it, or it leaves the view


class Views:
    def __init__(self, specs: list[ViewSpec], memory: Memory, notes: Notes) -> None:
        self._memory = memory
        self._notes = notes
        self.all = [View(spec, memory.buffer(spec["buffer"])) for spec in specs]
        self._unclaimed = [view for view in self.all if all(view.spec["shape"])]
        self._uses: dict[View, _Use] = {}

    def next_at(self, address: int) -> View | None:
        """Return the view that the next pointer argument stands for. Several may start at one address."""
        view = next((view for view in self._unclaimed if view.start == address), None)
        if view:
            self._unclaimed.remove(view)
        return view

    def is_read(self, view: View) -> bool:
        return view in self._uses and self._uses[view].is_read

    def on_access(self, access: Access, view: View, program: Program) -> None:
        pointers = access.pointers
        if hasattr(pointers, "exact") and _is_wrapped(pointers, view):
            self._notes.add({"kind": "wraps", "line": pointers.wrapped_at, "tensor": view.name})
            self._use_of(view).is_irregular = True
            return
        addresses = access.active(pointers.data)
        if not addresses.size:
            return
        if overshoot := _worst_overshoot(view, addresses, pointers):
            kind: LeadKind = "reads outside" if access.what == "load" else "writes outside"
            self._notes.add({"kind": kind, "line": self._notes.line(), "tensor": view.name, "count": overshoot})
        use = self._use_of(view)
        use.is_read |= access.what != "store"
        if sum(program) <= 1:
            self._note_steps(use, view.offsets(pointers.data), program)
        if access.what != "load":
            depends_on_data = any(map(is_loaded, (pointers, access.mask)))
            use.is_irregular |= depends_on_data or bool(overshoot) or access.what == "atomic"
            self._note_store(use, view.offsets(addresses), program)

    def uses(self, *, last: Program | None, is_complete: bool) -> list[TensorUse]:
        """Describe the use of each view. `last` is the grid's last program, or None if what is stored tells nothing."""
        described = []
        for view, use in self._uses.items():
            facts: TensorUse = {
                "tensor": self.all.index(view),
                "line": use.line,
                "steps": sorted(use.steps),
                "is_read": use.is_read,
            }
            tells = last is not None and (is_complete or _ends_with(use.stored, last))
            if tells and use.stored and not use.is_irregular:
                greatest = max(high for _, high in use.stored.values())
                facts["store_line"] = use.store_line
                facts["last_written"] = view.index_of(greatest)
                if is_complete and greatest < view.last:
                    writers = self._memory.writers(view.spec["buffer"], view.spec["width"])
                    facts["written"] = view.count_among(writers, greatest)
            described.append(facts)
        return described

    def note_nan_that_is_left(self) -> None:
        """Note each pure output that keeps a NaN from before. That is seldom meant, whichever part is written."""
        for view, use in self._uses.items():
            buffer = self._memory.buffer(view.spec["buffer"])
            width = view.spec["width"]
            total = math.prod(view.spec["shape"])
            holds_floats = buffer.is_floating_point() and buffer.element_size() == width > 1
            if use.stored and not use.is_read and holds_floats and total <= _MOST_SEARCHED:
                unwritten = view.within(torch.from_numpy(self._memory.writers(view.spec["buffer"], width))) == 0
                if view.within(buffer)[unwritten].isnan().any():
                    facts: FoundLead = {"tensor": view.name, "count": int(unwritten.sum()), "total": total}
                    self._notes.add({"kind": "unwritten", "line": use.store_line, **facts})

    def _use_of(self, view: View) -> _Use:
        if view not in self._uses:
            self._uses[view] = _Use(self._notes.line())
        return self._uses[view]

    def _note_steps(self, use: _Use, offsets: Any, program: Program) -> None:
        """Note how far apart neighbouring lanes are, and where the neighbours of the first program begin."""
        place = (program, self._notes.line())
        if place not in use.stepped_at:
            use.stepped_at.add(place)
            first = int(offsets.flat[0])
            neighbours = [offsets.take(1, axis).flat[0] for axis, size in enumerate(offsets.shape) if size > 1]
            use.steps |= {first, *(int(each) - first for each in neighbours)}

    def _note_store(self, use: _Use, offsets: Any, program: Program) -> None:
        use.store_line = use.store_line or self._notes.line()
        low, high = int(offsets.min()), int(offsets.max())
        old_low, old_high = use.stored.get(program, (low, high))
        use.stored[program] = (min(low, old_low), max(high, old_high))


def _is_wrapped(pointers: Any, view: View) -> bool:
    """Tell whether some lane would point into the view but for the wrap. The wrap may also have masked it off."""
    meant = pointers.exact[pointers.exact != pointers.data]
    return bool((view.overshoot(view.offsets(meant)) == 0).any())


def _worst_overshoot(view: View, addresses: Any, pointers: Any) -> int:
    width = pointers.get_element_ty().primitive_bitwidth // 8
    if width > view.spec["width"]:  # the pointer was cast
        addresses = np.concatenate([addresses, addresses + np.uint64(width - 1)])
    overshoots = view.overshoot(view.offsets(addresses))
    return max(int(overshoots.max()), int(overshoots.min()), key=abs)


def _ends_with(stored: dict[Program, tuple[int, int]], last: Program) -> bool:
    """Tell whether the programs write the view in the grid's order, as far as those that ran can show it."""
    first = (0, 0, 0)
    if first == last or first not in stored or last not in stored or stored[first][0] != 0:
        return False
    return all(high < stored[last][0] for program, (_, high) in stored.items() if program != last)
