"""Runs a launch in Triton's interpreter, to see whether the kernel itself breaks a rule. It gives an AuditReport."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import triton.language as tl

from ..protocol import FREE_ORDER
from . import hints, reference
from .interpreter import Condition, Interpreter
from .leads.events import Access, Notes, mask_data
from .leads.values import out_of_range
from .leads.watch import Watch, check_combining_functions
from .loops import Loops
from .memory import BadAccess, Memory, Race, lazy_zeros

if TYPE_CHECKING:
    from ..protocol.gpu import AuditJob, AuditReport, FlawKind

    _HintCheck = Callable[[Any, list[int], int], str | None]  # as in hints.py

_ALIGNMENT = 512  # of a GPU's allocations, on which hints about pointers may rely
_SLACK = 1 << 20  # bytes; they keep an access just past one buffer from landing in the next
_IMPLIES_A_BARRIER = re.compile(r"\.(dot|sum|max|min|reduce|cumsum|sort|\w+_scan)\(")
_VECTOR = 16  # bytes in the widest access
_FLOAT8 = "8-bit floats"
_INEXACT = {
    _FLOAT8: "dot_scaled",
    FREE_ORDER: r"can_reorder=True|tie_break_left=False|\.cat\(",
}


class _Stop(BaseException):
    """Ends the run. It is no Exception, so that the interpreter does not wrap it."""


class Audit:
    def __init__(self, job: AuditJob, path: str) -> None:
        """Prepare to audit the script in the file `path`."""
        source = job["source"]
        self._job = job
        self._path = path
        self._interpreter = Interpreter()
        self._memory = Memory(self._on_race)
        self._loops = Loops(source)
        self._notes = Notes(self._interpreter, lambda: self._lines()[-1])
        self._watch = Watch(job, self._interpreter, self._memory, self._notes) if job["leads"] else None
        self._has_atomics = "atomic_" in source
        self._synchronises = self._has_atomics or "volatile" in source  # so programs may wait for each other
        self._has_barriers_of_its_own = bool(_IMPLIES_A_BARRIER.search(source))
        self._runs_backwards = False
        self._tables: list[Any] = []  # the buffers that hold addresses
        self._started = 0.0
        self._program_started = 0.0
        self._report: AuditReport = {
            "flaws": [],
            "programs": 0,
            "of": 0,
            "decides": "argm" in source,  # argmax or argmin
            "inexact": next((what for what, sign in _INEXACT.items() if re.search(sign, source)), None),
        }

    def allocating(self, fill: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function of parts.py, so that its buffer is aligned as on a GPU, and watched."""

        def allocate(dtype: Any, count: int, *args: Any, **kwargs: Any) -> Any:
            size = count * dtype.itemsize
            is_filled = fill.__name__ != "zeros"  # pages that nothing touches cost nothing
            room = torch.from_numpy((np.zeros if is_filled else lazy_zeros)(size + _SLACK, "u1"))
            start = -room.data_ptr() % _ALIGNMENT + _ALIGNMENT
            tensor = room[start : start + size].view(dtype)
            if is_filled:
                tensor.copy_(fill(dtype, count, *args, **kwargs))
            self._memory.add(tensor)
            if "float8" in str(dtype):
                self._report["inexact"] = _FLOAT8
            if fill.__name__ == "addresses":
                self._tables.append(tensor)
            return tensor

        return allocate

    def shake(self) -> None:
        """Make the run compute differently wherever a GPU may."""
        reference.shake(self._interpreter.module)
        self._runs_backwards = self._has_atomics
        self._watch = None

    def results(self) -> list[reference.Expected]:
        """Return what is settled of the buffers that `launch` returns."""
        is_final = self._report["programs"] == self._report["of"] > 0
        found = []
        for tensor, written in self._memory.contents(is_final=is_final):
            if any(tensor is table for table in self._tables):
                continue
            index = None
            if written is not None:  # a later program's atomics could still change any element
                index = torch.from_numpy(written[:0] if self._has_atomics else written)
            found.append(reference.Expected(reference.picked(tensor, index), index))
        return found

    def run(self, script: Any) -> AuditReport:
        check_combining_functions(self._interpreter, self._path, self._notes)
        if self._watch:
            self._watch.install()
        self._watch_memory()
        self._watch_arithmetic()
        self._interpreter.on_condition = self._on_condition
        self._interpreter.take_over(script, self._watch_language, self._visit_in_order)
        report = self._report
        try:
            script.launch()
            report["programs"] = report["of"]
        except _Stop:
            pass
        except Exception as error:
            report["gave_up"] = str(error).strip().rpartition("\n")[2][:200]
        signal.setitimer(signal.ITIMER_PROF, 0)
        report.setdefault("seconds", time.process_time() - self._started)
        if self._interpreter.rough:
            report["inexact"] = "a function of libdevice"
        if self._watch:
            self._watch.add_to(report)
        report["leads"] = self._notes.leads
        if any(lead["kind"] in ("not associative", "not commutative") for lead in report["leads"]):
            self._memory.hazards.add("combines in an order that matters")
        report["hazards"] = sorted(self._memory.hazards)
        report["extents"] = self._memory.extents()
        report["misled"] = self._interpreter.misled
        return report

    def _on_condition(self, condition: Condition) -> None:
        if self._synchronises and self._report["of"] != 1:  # another program may end the wait
            return
        frame = condition.frame
        line = frame.f_lineno - self._job["offset"] if frame.f_code.co_filename == self._path else 0
        if self._loops.repeats(frame, line, holds=condition.holds, writes=self._memory.changes):
            self._flaw("loop", "this loop never ends: all that decides it comes back to an earlier state")
            raise _Stop

    def _on_race(self, race: Race) -> None:
        may_be_ordered = self._synchronises or (race.within_a_program and self._has_barriers_of_its_own)
        self._flaw("race", f"this access races: {race.text}", sure=not may_be_ordered)

    def _flaw(self, kind: FlawKind, text: str, *, sure: bool = True) -> None:
        """Note a flaw once for each kind and line. A sure one replaces one that is not."""
        line = self._lines()[-1]
        sure = sure and not self._interpreter.misled
        flaws = self._report["flaws"]
        known = next((flaw for flaw in flaws if flaw["kind"] == kind and flaw["line"] == line), None)
        if known is None:
            flaws.append({"kind": kind, "line": line, "text": text, "sure": sure})
            self._report.setdefault("seconds", time.process_time() - self._started)
        elif sure and not known["sure"]:
            known["text"] = text
            known["sure"] = True

    def _lines(self) -> list[int]:
        """Return the lines at which the kernel and its helpers stand, outermost first."""
        lines: list[int] = []
        frame = sys._getframe()
        while frame.f_back:
            if frame.f_code.co_filename == self._path:
                lines.insert(0, frame.f_lineno - self._job["offset"])
            frame = frame.f_back
        return lines[1:]  # without the script's `launch`

    def _out_of_time(self, *_: Any) -> None:
        if time.process_time() - self._program_started > self._job["seconds"] / 2:
            self._report["stuck"] = self._lines()
        raise _Stop

    def _visit_in_order(self, grid: tuple[int, ...]) -> tuple[int]:
        """Make the interpreter run the programs of `grid` in our order, and return the flat grid to give it."""
        builder = self._interpreter.builder
        sizes = (*grid, 1, 1)[:3]
        total = math.prod(sizes)
        builder.set_grid_dim(*sizes)
        set_index = builder.set_grid_idx
        order = self._order_of_programs(sizes)
        if twice := self._job["leads"] and self._job["leads"]["twice"]:
            order = itertools.chain(range(twice), range(twice))
            total = 2 * twice
        self._report["of"] = total
        if self._watch:
            self._watch.on_launch()

        def start_program(turn: int, *_: int) -> None:
            self._program_started = time.process_time()
            if turn == 0:
                self._started = self._program_started
                signal.signal(signal.SIGPROF, self._out_of_time)
                signal.setitimer(signal.ITIMER_PROF, self._job["seconds"])
            number = next(order)
            self._report["programs"] = turn
            self._memory.next_program()
            if self._watch:
                self._watch.on_program(turn)
            set_index(number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1]))

        builder.set_grid_dim = lambda *_: None
        builder.set_grid_idx = start_program
        return (total,)

    def _order_of_programs(self, sizes: tuple[int, ...]) -> Iterator[int]:
        """Put the suspected, the first and the last program first. Time may run out, and those overstep most often."""
        numbers = range(math.prod(sizes))
        early = [0, len(numbers) - 1]
        if self._job["first"]:
            early.insert(0, int(np.ravel_multi_index(self._job["first"], sizes, "clip", "F")))
        if self._synchronises:  # a program may wait for those before it
            early = []
        if self._memory.is_past_32_bits() and not self._job["first"] and not self._loops.exist:
            early.insert(0, len(numbers) - 1)  # its offsets wrap first, and one program may take all the time
        rest = reversed(numbers) if self._runs_backwards else iter(numbers)
        return itertools.chain(dict.fromkeys(early), (number for number in rest if number not in early))

    def _watch_memory(self) -> None:
        builder = self._interpreter.builder

        def load(pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> None:
            if other is None and not np.all(mask_data(mask)):
                self._memory.hazards.add("masked lanes have no value")
            access = Access("load", pointers, mask)
            with self._checking(access):
                self._memory.read(*_touched(access))

        def store(pointers: Any, values: Any, mask: Any, *_: Any, **__: Any) -> None:
            access = Access("store", pointers, mask, values)
            with self._checking(access):
                self._memory.write(*_touched(access), access.active(values.data))

        def atomic(operation: Any, pointers: Any, values: Any, mask: Any, *_: Any) -> None:
            access = Access("atomic", pointers, mask, values, adds_floats=str(operation).endswith("FADD"))
            with self._checking(access):
                self._memory.locate(*_touched(access)[:2])
            self._memory.changes += 1

        def assume(condition: Any) -> None:
            if not np.all(condition.data):
                self._flaw("hint", "`assume` is false")

        _before(builder, "create_masked_load", load)
        _before(builder, "create_masked_store", store)
        _before(
            builder, "create_atomic_cas", lambda pointers, _, values, *__: atomic("cas", pointers, values, mask=True)
        )
        _before(builder, "create_atomic_rmw", atomic)
        builder.create_assume = assume
        builder.create_barrier = self._memory.barrier

    @contextlib.contextmanager
    def _checking(self, access: Access) -> Iterator[None]:
        """Note the flaws and leads of an access, and stop the run if it would fault."""
        what = access.what
        if self._watch:
            self._watch.on_access(access)
        kinds = {flaw["kind"] for flaw in self._report["flaws"]}
        if "hint" in kinds and "alignment" not in kinds:
            addresses = access.active(access.pointers.data)
            if addresses.size > 1 and int(addresses[0]) % _VECTOR:
                self._flaw("alignment", f"this {what} is not aligned to {_VECTOR} bytes", sure=False)
        try:
            yield
        except BadAccess as error:
            self._flaw("bounds", f"this {what} {error}")
            raise _Stop from None

    def _watch_arithmetic(self) -> None:
        builder = self._interpreter.builder
        for name in ("create_sdiv", "create_udiv", "create_srem", "create_urem"):
            _before(builder, name, self._on_division)
        for name in ("create_shl", "create_lshr", "create_ashr"):
            _before(builder, name, self._on_shift)
        for name in ("create_fp_to_si", "create_fp_to_ui"):
            _before(builder, name, self._on_conversion)
        for name in ("cast_impl", "create_fp_to_fp", "create_bitcast", "create_dot"):
            _before(builder, name, self._on_change_of_type)
        for name in dir(builder):
            if re.fullmatch(r"create_(fcmp\w+|fp_to_[su]i|floor|ceil|frem)", name):
                _before(builder, name, self._on_decision)

    def _on_change_of_type(self, *operands: Any) -> None:
        """Note a use of 8-bit floats. Many a kernel names them only in a branch that it does not take."""
        kinds = (getattr(operand, "dtype", operand) for operand in operands)
        if any(isinstance(kind, tl.dtype) and kind.scalar.is_fp8() for kind in kinds):
            self._report["inexact"] = self._report["inexact"] or _FLOAT8

    def _on_division(self, _: Any, divisor: Any) -> None:
        if not divisor.data.all():
            self._memory.hazards.add("divides by zero")

    def _on_shift(self, value: Any, bits: Any) -> None:
        if ((bits.data < 0) | (bits.data >= 8 * value.data.itemsize)).any():
            self._memory.hazards.add("shifts too far")

    def _on_conversion(self, value: Any, kind: Any) -> None:
        if out_of_range(value, kind).any():
            self._memory.hazards.add("converts a float that does not fit")

    def _on_decision(self, *_: Any) -> None:
        """Note an operation whose result can jump when the last bit of a float changes."""
        self._report["decides"] = True
        self._interpreter.misled |= self._interpreter.rough

    def _check_hint(self, name: str, check: _HintCheck, tensor: Any, sizes: list[int]) -> None:
        data = np.atleast_1d(tensor.handle.data).astype(np.int64)
        unit = _width(tensor.handle) if tensor.dtype.is_ptr() else 1
        why = check(data, sizes, unit) if len(sizes) == data.ndim else None
        if why is None:
            return
        # Sound kernels clamp the offsets of their last block, and mask off whatever those lanes compute.
        if name == "max_constancy" or check(hints.before_the_clamp(data, unit), sizes, unit):
            self._flaw("hint", f"`{name}` is false: {why}")
        else:
            self._flaw("hint", f"`{name}` is false where the offsets are clamped or wrap around", sure=False)

    def _watch_language(self) -> None:
        def hint(name: str, check: _HintCheck) -> Callable[..., Any]:
            def checked(input: Any, values: Any) -> Any:  # named as in Triton, for calls by keyword
                if isinstance(input, tl.tensor):
                    sizes = [int(getattr(each, "value", each)) for each in _as_list(values)]
                    self._check_hint(name, check, input, sizes)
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


def _width(pointers: Any) -> int:
    return int(max(1, pointers.get_element_ty().primitive_bitwidth // 8))


def _touched(access: Access) -> tuple[Any, int, Any]:
    """Return the addresses, the bytes at each, and each one's place in its tensor."""
    pointers = access.pointers
    places = np.arange(pointers.data.size).reshape(pointers.data.shape)
    return access.active(pointers.data).astype(np.uint64), _width(pointers), access.active(places)
