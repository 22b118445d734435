"""Runs a launch in Triton's interpreter, to see whether the kernel itself breaks a rule.

The report holds:
    flaws      [{"kind", "line", "text", "sure"}], each place once; goals/gpu/audit.py lists the kinds
    hazards    see memory.py
    programs   how many ran to their end, and `of` how many
    extents    of each buffer
    stuck      the lines, outermost first, at which one program had used most of the time when that ran out
    misled     whether a value that the interpreter gets wrong has decided something
    gave_up    what the interpreter could not do
    seconds    until the first flaw, or the end
    decides    whether a float decided something, so that its last bit can change a result at will
    inexact    what the interpreter computes otherwise than a GPU does, so that its results are no reference
"""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch
import triton.language as tl

from . import hints, reference
from .interpreter import Interpreter
from .loops import Loops
from .memory import BadAccess, Memory

_ALIGNMENT = 512  # of a GPU's allocations, on which hints about pointers may rely
_VECTOR = 16  # bytes in the widest access
_INEXACT = {
    "8-bit floats": r"float8|fp8|dot_scaled",
    "an order that Triton is free to choose": r"can_reorder=True|tie_break_left=False|\.cat\(",
}


class _Stop(BaseException):
    """Not an Exception, so that the interpreter does not wrap it."""


class Audit:
    def __init__(self, path: str, source: str, offset: int, seconds: float, first: list[int]) -> None:
        """`source` is the kernel's, which starts after `offset` lines. The program `first` is the one suspected."""
        self._path, self._offset, self._seconds, self._first = path, offset, seconds, first
        self._interpreter = Interpreter()
        self._memory = Memory(self._race)
        self._report: dict[str, Any] = {"flaws": [], "programs": 0, "of": 0, "decides": "argm" in source}
        self._loops, self._has_atomics, self._backwards = Loops(source), "atomic_" in source, False
        self._tables: list[Any] = []
        self._report["inexact"] = next((what for what, sign in _INEXACT.items() if re.search(sign, source)), None)
        self._started = self._program_started = 0.0
        self._synchronises = "atomic_" in source or "volatile" in source
        self._has_barriers_of_its_own = bool(re.search(r"\.(dot|sum|max|min|reduce|cumsum|sort|\w+_scan)\(", source))

    def allocating(self, fill: Callable[..., Any]) -> Callable[..., Any]:
        def allocate(dtype: Any, count: int, *args: Any, **kwargs: Any) -> Any:
            # The slack keeps an access just past one buffer from landing in the next.
            room = torch.from_numpy(np.zeros(count * dtype.itemsize + (1 << 20), np.uint8))
            start = -room.data_ptr() % _ALIGNMENT + _ALIGNMENT
            tensor = room[start : start + count * dtype.itemsize].view(dtype)
            if fill.__name__ != "zeros":  # pages that nothing touches cost nothing
                tensor.copy_(fill(dtype, count, *args, **kwargs))
            self._memory.add(tensor)
            if "float8" in str(dtype):
                self._report["inexact"] = "8-bit floats"
            self._tables += [tensor] * (fill.__name__ == "addresses")
            return tensor

        return allocate

    def shake(self) -> None:
        reference.shake(self._interpreter.module)
        self._backwards = self._has_atomics

    def results(self) -> list[reference.Expected]:
        """Of the buffers that `launch` returns. Any later program's atomics could still change any of them."""
        is_final = self._report["programs"] == self._report["of"] > 0
        found = []
        for tensor, written in self._memory.contents(is_final):
            if not any(tensor is table for table in self._tables):
                index = None if written is None else torch.from_numpy(written[:0] if self._has_atomics else written)
                found.append(reference.Expected(reference.picked(tensor, index), index))
        return found

    def run(self, script: Any) -> dict[str, Any]:
        self._watch_memory()
        self._watch_arithmetic()
        self._interpreter.on_truth = self._on_truth
        self._interpreter.take_over(script, self._watch_language, self._visit_in_order)
        try:
            script.launch()
            self._report["programs"] = self._report["of"]
        except _Stop:
            pass
        except Exception as error:
            self._report["gave_up"] = str(error).strip().rpartition("\n")[2][:200]
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._report.setdefault("seconds", time.process_time() - self._started)
        if self._interpreter.rough:
            self._report["inexact"] = "a function of libdevice"
        hazards, extents = sorted(self._memory.hazards), self._memory.extents()
        return {**self._report, "hazards": hazards, "extents": extents, "misled": self._interpreter.misled}

    def _on_truth(self, frame: FrameType, holds: bool) -> None:
        is_alone = not self._synchronises or self._report["of"] == 1  # or another program may end the wait
        line = frame.f_lineno - self._offset if frame.f_code.co_filename == self._path else 0
        if is_alone and self._loops.repeats(frame, line, holds, self._memory.changes):
            self._flaw("loop", "this loop never ends: all that decides it comes back to an earlier state")
            raise _Stop

    def _race(self, text: str, within_a_program: bool) -> None:
        ordered = self._synchronises or (within_a_program and self._has_barriers_of_its_own)
        self._flaw("race", f"this access races: {text}", sure=not ordered)

    def _flaw(self, kind: str, text: str, sure: bool = True) -> None:
        line, flaws = self._lines()[-1], self._report["flaws"]
        if not any((flaw["kind"], flaw["line"]) == (kind, line) for flaw in flaws):
            flaws.append({"kind": kind, "line": line, "text": text, "sure": sure and not self._interpreter.misled})
            self._report.setdefault("seconds", time.process_time() - self._started)

    def _lines(self) -> list[int]:
        """Of the kernel and its helpers, outermost first."""
        lines, frame = [], sys._getframe()
        while frame.f_back:
            if frame.f_code.co_filename == self._path:
                lines.append(frame.f_lineno - self._offset)
            frame = frame.f_back
        return lines[-2::-1]  # without the script's `launch`

    def _out_of_time(self, *_: Any) -> None:
        if time.process_time() - self._program_started > self._seconds / 2:
            self._report["stuck"] = self._lines()
        raise _Stop

    def _visit_in_order(self, grid: tuple[int, ...]) -> tuple[int]:
        """The last program comes early, since time may run out and it is the likeliest to overstep."""
        builder, sizes = self._interpreter.builder, (*grid, 1, 1)[:3]
        total = self._report["of"] = math.prod(sizes)
        builder.set_grid_dim(*sizes)
        set_index = builder.set_grid_idx
        suspected = [int(np.ravel_multi_index(self._first, sizes, "clip", "F"))] if self._first else []
        early = [] if self._synchronises else list(dict.fromkeys([*suspected, 0, total - 1]))
        rest = range(total)[:: -1 if self._backwards else 1]
        order = itertools.chain(early, (number for number in rest if number not in early))

        def start_program(turn: int, *_: int) -> None:
            self._program_started = time.process_time()
            if turn == 0:
                self._started = self._program_started
                signal.signal(signal.SIGPROF, self._out_of_time)
                signal.setitimer(signal.ITIMER_PROF, self._seconds)
            number = next(order)
            self._report["programs"] = turn
            self._memory.next_program()
            set_index(number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1]))

        builder.set_grid_dim, builder.set_grid_idx = lambda *_: None, start_program
        return (total,)

    def _watch_memory(self) -> None:
        builder = self._interpreter.builder

        def load(pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> None:
            if other is None and not np.all(_data(mask)):
                self._memory.hazards.add("masked lanes have no value")
            with self._access("load", pointers, mask):
                self._memory.read(*_touched(pointers, mask))

        def store(pointers: Any, values: Any, mask: Any, *_: Any, **__: Any) -> None:
            with self._access("store", pointers, mask):
                self._memory.write(*_touched(pointers, mask), _lanes(values.data, pointers, mask))

        def atomic(pointers: Any, mask: Any = True) -> None:
            with self._access("atomic", pointers, mask):
                self._memory.locate(*_touched(pointers, mask)[:2])
            self._memory.changes += 1

        def assume(condition: Any) -> None:
            if not np.all(condition.data):
                self._flaw("hint", "`assume` is false")

        _before(builder, "create_masked_load", load)
        _before(builder, "create_masked_store", store)
        _before(builder, "create_atomic_cas", lambda pointers, *_: atomic(pointers))
        _before(builder, "create_atomic_rmw", lambda _, pointers, __, mask, *___: atomic(pointers, mask))
        builder.create_assume, builder.create_barrier = assume, self._memory.barrier

    @contextlib.contextmanager
    def _access(self, what: str, pointers: Any, mask: Any) -> Iterator[None]:
        kinds = {flaw["kind"] for flaw in self._report["flaws"]}
        if "hint" in kinds and "alignment" not in kinds:
            addresses = _lanes(pointers.data, pointers, mask)
            if addresses.size > 1 and int(addresses[0]) % _VECTOR:
                self._flaw("alignment", f"this {what} is not aligned to {_VECTOR} bytes", sure=False)
        try:
            yield
        except BadAccess as error:
            self._flaw("bounds", f"this {what} {error}")
            raise _Stop from None

    def _watch_arithmetic(self) -> None:
        builder = self._interpreter.builder

        def decide(*_: Any) -> None:
            self._report["decides"] = True
            self._interpreter.misled |= self._interpreter.rough

        def convert(value: Any, kind: Any) -> None:
            numbers = builder.cast_impl(value, tl.float32).data if value.dtype.scalar.is_bf16() else value.data
            limits, whole = kind.scalar, np.trunc(numbers.astype(np.float64))
            if not ((whole >= limits.get_int_min_value()) & (whole <= limits.get_int_max_value())).all():
                self._memory.hazards.add("converts a float that does not fit")

        def divide(_: Any, divisor: Any) -> None:
            if not divisor.data.all():
                self._memory.hazards.add("divides by zero")

        def shift(value: Any, bits: Any) -> None:
            if ((bits.data < 0) | (bits.data >= 8 * value.data.itemsize)).any():
                self._memory.hazards.add("shifts too far")

        for name in ("create_sdiv", "create_udiv", "create_srem", "create_urem"):
            _before(builder, name, divide)
        for name in ("create_shl", "create_lshr", "create_ashr"):
            _before(builder, name, shift)
        for name in ("create_fp_to_si", "create_fp_to_ui"):
            _before(builder, name, convert)
        for name in dir(builder):
            if re.fullmatch(r"create_(fcmp\w+|fp_to_[su]i|floor|ceil|frem)", name):
                _before(builder, name, decide)

    def _watch_language(self) -> None:
        def hint(name: str, check: Callable[[Any, list[int], int], str | None]) -> Callable[..., Any]:
            def checked(input: Any, values: Any) -> Any:  # named as in Triton, for calls by keyword
                if isinstance(input, tl.tensor):
                    data = np.atleast_1d(input.handle.data).astype(np.int64)
                    sizes = [int(getattr(each, "value", each)) for each in _as_list(values)]
                    unit = _width(input.handle) if input.dtype.is_ptr() else 1
                    if len(sizes) == data.ndim and (why := check(data, sizes, unit)):
                        self._flaw("hint", f"`{name}` is false: {why}")
                return input

            return checked

        def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
            holds, counts = (each.handle.data if isinstance(each, tl.tensor) else each for each in (cond, mask))
            if not np.all(np.logical_or(holds, counts is not None and np.logical_not(counts))):
                self._flaw("assertion", "this assertion fails")

        tl.device_assert = device_assert
        tl.multiple_of = hint("multiple_of", hints.false_multiple)
        tl.max_contiguous = hint("max_contiguous", hints.false_run)
        tl.max_constancy = hint("max_constancy", lambda data, sizes, _: hints.false_run(data, sizes, 0))


def _before(owner: Any, name: str, watch: Callable[..., None]) -> None:
    real = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        watch(*args, **kwargs)
        return real(*args, **kwargs)

    setattr(owner, name, watched)


def _as_list(values: Any) -> list[Any]:
    values = getattr(values, "value", values)
    return list(values) if isinstance(values, (list, tuple)) else [values]


def _data(mask: Any) -> Any:
    """Masks come as handles or as arrays."""
    return mask if isinstance(mask, (np.ndarray, bool)) else mask.data


def _lanes(data: Any, pointers: Any, mask: Any) -> Any:
    shape = pointers.data.shape
    return np.broadcast_to(data, shape)[np.broadcast_to(_data(mask), shape).astype(bool)]


def _width(pointers: Any) -> int:
    return int(max(1, pointers.get_element_ty().primitive_bitwidth // 8))


def _touched(pointers: Any, mask: Any) -> tuple[Any, int, Any]:
    """The addresses, the bytes at each, and each one's place in its tensor."""
    places = np.arange(pointers.data.size).reshape(pointers.data.shape)
    return _lanes(pointers.data, pointers, mask).astype(np.uint64), _width(pointers), _lanes(places, pointers, mask)
