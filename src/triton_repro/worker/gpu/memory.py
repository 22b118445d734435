"""Follows which program reads and writes each element, to find accesses that no compiler has to get right."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MANY = -1  # as a reader: more than one program
_CHUNK = 1 << 16  # elements
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names Linux's flag only since 3.13


def lazy_zeros(count: int, dtype: str) -> Any:
    """Return zeros that cost memory only where they are touched, so that there may be more than the machine holds."""
    size = max(1, count * np.dtype(dtype).itemsize)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE), dtype, count)


class BadAccess(Exception):
    """An access that would fault. The message says why."""


class Race(NamedTuple):
    text: str
    within_a_program: bool


class _Elements(NamedTuple):
    """One buffer, with the last access to each of its elements."""

    contents: Any
    writers: Any  # programs, counted from 1
    readers: Any
    write_stamps: Any  # the stretch between barriers in the upper half, and the lane in the lower
    read_stamps: Any
    written_chunks: set[int]  # so that a huge buffer need not be searched whole


class _Region:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.start = tensor.data_ptr()
        self.size = tensor.nbytes
        self.element_size = tensor.element_size()
        self.bytes_reached = 0
        self._views: dict[int, _Elements] = {}

    def by_width(self, width: int) -> _Elements:
        """Return the buffer as elements of `width` bytes."""
        if width not in self._views:
            count = self.size // width
            contents = np.frombuffer((ctypes.c_char * self.size).from_address(self.start), f"u{width}", count)
            writers, readers, *stamps = (lazy_zeros(count, kind) for kind in ("i4", "i4", "i8", "i8"))
            self._views[width] = _Elements(contents, writers, readers, stamps[0], stamps[1], set())
        return self._views[width]

    def written_before(self, program: int) -> Any:
        """Return the indices of the elements that earlier programs wrote last."""
        elements = self.by_width(self.element_size)
        found: list[Any] = [np.zeros(0, np.int64)]
        for chunk in sorted(elements.written_chunks):
            writers = elements.writers[chunk * _CHUNK : (chunk + 1) * _CHUNK]
            found.append(chunk * _CHUNK + np.flatnonzero((writers > 0) & (writers < program)))
        return np.concatenate(found)


class Memory:
    def __init__(self, on_race: Callable[[Race], None]) -> None:
        self.hazards: set[str] = set()  # patterns that may be meant, and that a reduction must not bring in
        self.changes = 0  # how many stores have changed something
        self._program = 0
        self._stretch = 0  # between two barriers
        self._regions: list[_Region] = []
        self._on_race = on_race

    def add(self, tensor: Any) -> None:
        self._regions.append(_Region(tensor))

    def buffer(self, index: int) -> Any:
        return self._regions[index].tensor

    def writers(self, index: int, width: int) -> Any:
        """Return the program that last wrote each element of a buffer, or 0."""
        return self._regions[index].by_width(width).writers

    def is_past_32_bits(self) -> bool:
        """Tell whether some buffer has elements that no 32-bit offset reaches."""
        return any(region.size // region.element_size > 2**31 for region in self._regions)

    def next_program(self) -> None:
        self._program += 1
        self.barrier()

    def barrier(self) -> None:
        self._stretch += 1

    def extents(self) -> list[int]:
        """Return how many elements of each buffer were within reach."""
        return [math.ceil(region.bytes_reached / region.element_size) for region in self._regions]

    def contents(self, *, is_final: bool) -> list[tuple[Any, Any]]:
        """Return each buffer with the indices that finished programs wrote, or with None if all have finished."""
        return [(each.tensor, None if is_final else each.written_before(self._program)) for each in self._regions]

    def read(self, addresses: Any, width: int, lanes: Any) -> None:
        for elements, index, chosen in self.locate(addresses, width):
            stamps = self._stretch << 32 | lanes[chosen]
            writers = elements.writers[index]
            if writers.any():
                self.hazards.add("reads what it wrote")
                if self._by_another_program(writers).any():
                    self._race("it reads what another program writes")
                elif self._by_another_lane(elements.write_stamps[index], stamps).any():
                    self._race("it reads what another lane stored, with no barrier between", within_a_program=True)
            elements.readers[index] = np.where(self._by_another_program(elements.readers[index]), _MANY, self._program)
            elements.read_stamps[index] = stamps

    def write(self, addresses: Any, width: int, lanes: Any, values: Any) -> None:
        bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
        for elements, index, chosen in self.locate(addresses, width):
            new = bits[chosen]
            self._check_shared_addresses(index, new)
            is_changed = elements.contents[index] != new
            if is_changed.any():
                self.changes += 1
            stamps = self._stretch << 32 | lanes[chosen]
            for programs, earlier_stamps, hazard, verb in (
                (elements.writers[index], elements.write_stamps, "writes twice", "writes"),
                (elements.readers[index], elements.read_stamps, "writes what it read", "reads"),
            ):
                if not programs.any():
                    continue
                self.hazards.add(hazard)
                if (is_changed & self._by_another_program(programs)).any():
                    self._race(f"it changes what another program {verb}")
                elif (is_changed & self._by_another_lane(earlier_stamps[index], stamps)).any():
                    self._race(f"it changes what another lane {verb}, with no barrier between", within_a_program=True)
            elements.writers[index] = self._program
            elements.write_stamps[index] = stamps
            elements.written_chunks.update(np.unique(index // _CHUNK).tolist())

    def locate(self, addresses: Any, width: int) -> list[tuple[_Elements, Any, Any]]:
        """Return, for each buffer that is touched: its elements, the indices in it, and which `addresses` those are."""
        found = []
        is_outside = np.ones(addresses.shape, bool)
        for region in self._regions:
            offsets = addresses.view(np.int64) - region.start
            is_inside = (offsets >= 0) & (offsets <= region.size - width)
            if is_inside.any():
                is_outside &= ~is_inside
                region.bytes_reached = max(region.bytes_reached, int(offsets[is_inside].max()) + width)
                found.append((region.by_width(width), offsets[is_inside] // width, is_inside))
        if is_outside.any():
            raise BadAccess("reaches outside every tensor of the launch")
        if (addresses % np.uint64(width)).any():
            raise BadAccess("is not aligned to the size of its elements")
        return found

    def _check_shared_addresses(self, index: Any, values: Any) -> None:
        order = np.argsort(index, kind="stable")
        is_repeated = np.diff(index[order]) == 0
        if is_repeated.any():
            self.hazards.add("lanes share an address")
            in_order = values[order]
            if (in_order[1:] != in_order[:-1])[is_repeated].any():
                self._race("several lanes store different values to one address")

    def _race(self, text: str, *, within_a_program: bool = False) -> None:
        self._on_race(Race(text, within_a_program))

    def _by_another_program(self, programs: Any) -> Any:
        return (programs != 0) & (programs != self._program)

    def _by_another_lane(self, earlier: Any, stamps: Any) -> Any:
        return (earlier >> 32 == self._stretch) & (earlier != stamps)
