"""Follows which program reads and writes each element, to find accesses that no compiler has to get right."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

_MANY = -1


class _Region:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.start, self.size, self.element = tensor.data_ptr(), tensor.nbytes, tensor.element_size()
        self.reached = 0  # bytes
        self._views: dict[int, tuple[Any, Any, Any]] = {}

    def by_width(self, width: int) -> tuple[Any, Any, Any]:
        """The contents, and for each element the program that wrote it and the one that read it, counted from 1."""
        if width not in self._views:
            count = self.size // width
            contents = np.frombuffer((ctypes.c_char * self.size).from_address(self.start), f"u{width}", count)
            self._views[width] = contents, np.zeros(count, np.int32), np.zeros(count, np.int32)
        return self._views[width]


class OutOfBounds(Exception):
    pass


class Memory:
    """`hazards` are patterns that may be meant, and that a reduction must not bring in."""

    def __init__(self, on_race: Callable[[str], None]) -> None:
        self.program = 0
        self.hazards: set[str] = set()
        self._regions: list[_Region] = []
        self._on_race = on_race

    def add(self, tensor: Any) -> None:
        self._regions.append(_Region(tensor))

    def extents(self) -> list[int]:
        """How many elements of each buffer were within reach."""
        return [-(-region.reached // region.element) for region in self._regions]

    def read(self, addresses: Any, width: int) -> None:
        for (_, writers, readers), index, _ in self.locate(addresses, width):
            if (wrote := writers[index]).any():
                self.hazards.add("reads what it wrote")
                if ((wrote != 0) & (wrote != self.program)).any():
                    self._on_race("it reads what another program writes")
            earlier = readers[index]
            readers[index] = np.where((earlier == 0) | (earlier == self.program), self.program, _MANY)

    def write(self, addresses: Any, width: int, values: Any) -> None:
        bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
        for (contents, writers, readers), index, chosen in self.locate(addresses, width):
            new, order = bits[chosen], np.argsort(index, kind="stable")
            if (repeated := np.diff(index[order]) == 0).any():
                self.hazards.add("lanes share an address")
                if (new[order][1:] != new[order][:-1])[repeated].any():
                    self._on_race("several lanes store different values to one address")
            changes = contents[index] != new
            for users, hazard, verb in (writers, "writes twice", "writes"), (readers, "writes what it read", "reads"):
                if (used := users[index]).any():
                    self.hazards.add(hazard)
                    if (changes & (used != 0) & (used != self.program)).any():
                        self._on_race(f"it changes what another program {verb}")
            writers[index] = self.program

    def locate(self, addresses: Any, width: int) -> list[tuple[tuple[Any, Any, Any], Any, Any]]:
        """For each buffer that is touched: its views, the indices in it, and which of `addresses` those are."""
        found, left = [], np.ones(addresses.shape, bool)
        for region in self._regions:
            offsets = addresses.view(np.int64) - region.start
            if (inside := (offsets >= 0) & (offsets <= region.size - width)).any():
                left &= ~inside
                region.reached = max(region.reached, int(offsets[inside].max()) + width)
                found.append((region.by_width(width), offsets[inside] // width, inside))
        if left.any():
            raise OutOfBounds
        return found
