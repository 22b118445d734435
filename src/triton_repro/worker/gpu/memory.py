"""Follows which program reads and writes each element, to find accesses that no compiler has to get right."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MANY = -1


class _Elements(NamedTuple):
    contents: Any
    writers: Any  # programs, counted from 1
    readers: Any
    write_stamps: Any  # the stretch between barriers, and the lane
    read_stamps: Any


class _Region:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.start, self.size, self.element = tensor.data_ptr(), tensor.nbytes, tensor.element_size()
        self.reached = 0  # bytes
        self._views: dict[int, _Elements] = {}

    def by_width(self, width: int) -> _Elements:
        if width not in self._views:
            count = self.size // width
            contents = np.frombuffer((ctypes.c_char * self.size).from_address(self.start), f"u{width}", count)
            self._views[width] = _Elements(contents, *(np.zeros(count, kind) for kind in ("i4", "i4", "i8", "i8")))
        return self._views[width]

    def written_before(self, program: int) -> Any:
        """The indices of the elements that earlier programs wrote last."""
        writers = self._views[self.element].writers if self.element in self._views else np.zeros(0, "i4")
        return np.flatnonzero((writers > 0) & (writers < program))


class BadAccess(Exception):
    pass


class Memory:
    """`hazards` are patterns that may be meant, and that a reduction must not bring in.

    `on_race` hears what happened, and whether it was within one program.
    """

    def __init__(self, on_race: Callable[[str, bool], None]) -> None:
        self.hazards: set[str] = set()
        self._program = self._stretch = self.changes = 0  # the last counts stores that changed something
        self._regions: list[_Region] = []
        self._on_race = on_race

    def add(self, tensor: Any) -> None:
        self._regions.append(_Region(tensor))

    def next_program(self) -> None:
        self._program += 1
        self.barrier()

    def barrier(self) -> None:
        self._stretch += 1

    def extents(self) -> list[int]:
        """How many elements of each buffer were within reach."""
        return [-(-region.reached // region.element) for region in self._regions]

    def contents(self, is_final: bool) -> list[tuple[Any, Any]]:
        """Each buffer, with the indices that finished programs wrote unless all have finished."""
        return [(each.tensor, None if is_final else each.written_before(self._program)) for each in self._regions]

    def read(self, addresses: Any, width: int, lanes: Any) -> None:
        for elements, index, chosen in self.locate(addresses, width):
            stamps = self._stretch << 32 | lanes[chosen]
            if (wrote := elements.writers[index]).any():
                self.hazards.add("reads what it wrote")
                if ((wrote != 0) & (wrote != self._program)).any():
                    self._on_race("it reads what another program writes", False)
                elif self._by_another_lane(elements.write_stamps[index], stamps).any():
                    self._on_race("it reads what another lane stored, with no barrier between", True)
            earlier = elements.readers[index]
            elements.readers[index] = np.where((earlier == 0) | (earlier == self._program), self._program, _MANY)
            elements.read_stamps[index] = stamps

    def write(self, addresses: Any, width: int, lanes: Any, values: Any) -> None:
        bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
        for elements, index, chosen in self.locate(addresses, width):
            new, order = bits[chosen], np.argsort(index, kind="stable")
            if (repeated := np.diff(index[order]) == 0).any():
                self.hazards.add("lanes share an address")
                if (new[order][1:] != new[order][:-1])[repeated].any():
                    self._on_race("several lanes store different values to one address", False)
            changes, stamps = elements.contents[index] != new, self._stretch << 32 | lanes[chosen]
            self.changes += bool(changes.any())
            for users, earlier, hazard, verb in (
                (elements.writers, elements.write_stamps, "writes twice", "writes"),
                (elements.readers, elements.read_stamps, "writes what it read", "reads"),
            ):
                if (used := users[index]).any():
                    self.hazards.add(hazard)
                    if (changes & (used != 0) & (used != self._program)).any():
                        self._on_race(f"it changes what another program {verb}", False)
                    elif (changes & self._by_another_lane(earlier[index], stamps)).any():
                        self._on_race(f"it changes what another lane {verb}, with no barrier between", True)
            elements.writers[index], elements.write_stamps[index] = self._program, stamps

    def locate(self, addresses: Any, width: int) -> list[tuple[_Elements, Any, Any]]:
        """For each buffer that is touched: its elements, the indices in it, and which of `addresses` those are."""
        found, left = [], np.ones(addresses.shape, bool)
        for region in self._regions:
            offsets = addresses.view(np.int64) - region.start
            if (inside := (offsets >= 0) & (offsets <= region.size - width)).any():
                left &= ~inside
                region.reached = max(region.reached, int(offsets[inside].max()) + width)
                found.append((region.by_width(width), offsets[inside] // width, inside))
        if left.any():
            raise BadAccess("reaches outside every tensor of the launch")
        if (addresses % np.uint64(width)).any():
            raise BadAccess("is not aligned to the size of its elements")
        return found

    def _by_another_lane(self, earlier: Any, stamps: Any) -> Any:
        return (earlier >> 32 == self._stretch) & (earlier != stamps)
