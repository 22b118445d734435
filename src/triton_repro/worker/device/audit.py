"""Runs a launch in Triton's interpreter, to see whether the kernel itself breaks a rule. It patches for good.

The report holds:
    flaws      [{"kind": "hint", "bounds" or "race", "line", "text", "sure"}], each place once
    hazards    see memory.py
    programs   how many ran to their end, and `of` how many
    extents    of each buffer
    stuck      the lines, outermost first, at which one program had used most of the time when that ran out
    gave_up    what the interpreter could not do
    seconds    until the first flaw, or the end
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import triton.language as tl

from .. import compat
from . import hints
from .memory import Memory, OutOfBounds

_ALIGNMENT = 512  # of a GPU's allocations, on which hints about pointers may rely


class _Stop(BaseException):
    """Not an Exception, so that the interpreter does not wrap it."""


class Audit:
    def __init__(self, path: str, offset: int, seconds: float) -> None:
        self._path, self._offset, self._seconds = path, offset, seconds
        self._interpreter: Any = importlib.import_module("triton.runtime.interpreter")
        self._memory = Memory(functools.partial(self._flaw, "race"))
        self._report: dict[str, Any] = {"flaws": [], "programs": 0, "of": 0}
        self._started = self._program_started = 0.0
        # The interpreter's arithmetic on bfloat16 and float8 is not real, and we stand in for libdevice. That
        # matters once such a value decides something.
        self._rough = self._misled = self._synchronises = False
        self._stand_in_for_libdevice()

    def allocating(self, fill: Callable[..., Any]) -> Callable[..., Any]:
        def allocate(*args: Any, **kwargs: Any) -> Any:
            contents = fill(*args, **kwargs)
            # The slack keeps an access just past one buffer from landing in the next.
            room = torch.empty(contents.nbytes + 3 * _ALIGNMENT + (1 << 20), dtype=torch.uint8)
            start = -room.data_ptr() % _ALIGNMENT + _ALIGNMENT
            tensor = room[start : start + contents.nbytes].view(contents.dtype).copy_(contents)
            self._memory.add(tensor)
            return tensor

        return allocate

    def run(self, script: Any) -> dict[str, Any]:
        np.seterr(all="ignore")
        self._watch_memory()
        self._watch_arithmetic()
        self._interpret_everything()
        vars(script).update(range=self._range, min=_builtin(min, "minimum"), max=_builtin(max, "maximum"))
        source = inspect.getsource(script)
        self._synchronises = "atomic_" in source or "volatile" in source
        try:
            script.launch()
            self._report["programs"] = self._report["of"]
        except _Stop:
            pass
        except Exception as error:
            self._report["gave_up"] = str(error).strip().rpartition("\n")[2][:200]
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._report.setdefault("seconds", time.process_time() - self._started)
        return {**self._report, "hazards": sorted(self._memory.hazards), "extents": self._memory.extents()}

    def _flaw(self, kind: str, text: str) -> None:
        line, flaws = self._lines()[-1], self._report["flaws"]
        if not any((one["kind"], one["line"]) == (kind, line) for one in flaws):
            sure = not self._misled and not (kind == "race" and self._synchronises)
            flaws.append({"kind": kind, "line": line, "text": text, "sure": sure})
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

    def _interpret_everything(self) -> None:
        interpreter, function = self._interpreter, compat.jit_module().JITFunction
        interpreted = functools.cache(interpreter.InterpretedFunction)
        patch_language, patched = interpreter._patch_lang, set()

        def patch_once(fn: Any) -> Any:
            if id(fn.__globals__) in patched:
                return None
            patched.add(id(fn.__globals__))
            scope = patch_language(fn)
            self._watch_language()
            return scope

        def run(this: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
            arguments = {name: value for name, value in kwargs.items() if name in this.arg_names}
            interpreted(this.fn)[self._visit_in_order(grid)](*args, **arguments)

        interpreter._patch_lang = patch_once
        function.run = run
        function.__call__ = lambda this, *args, **kwargs: interpreted(this.fn)(*args, **kwargs)

    def _visit_in_order(self, grid: tuple[int, ...]) -> tuple[int]:
        """The last program comes second, since time may run out and it is the likeliest to overstep."""
        builder, sizes = self._interpreter.interpreter_builder, (*grid, 1, 1)[:3]
        total = self._report["of"] = math.prod(sizes)
        builder.set_grid_dim(*sizes)
        set_index = builder.set_grid_idx

        def start_program(turn: int, *_: int) -> None:
            self._program_started = time.process_time()
            if turn == 0:
                self._started = self._program_started
                signal.signal(signal.SIGPROF, self._out_of_time)
                signal.setitimer(signal.ITIMER_PROF, self._seconds)
            number = turn if self._synchronises or turn == 0 else total - 1 if turn == 1 else turn - 1
            self._report["programs"], self._memory.program = turn, turn + 1
            set_index(number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1]))

        builder.set_grid_dim, builder.set_grid_idx = lambda *_: None, start_program
        return (total,)

    def _watch_memory(self) -> None:
        builder = self._interpreter.interpreter_builder

        def load(pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> None:
            if other is None and not np.all(_data(mask)):
                self._memory.hazards.add("masked lanes have no value")
            with self._in_bounds("load"):
                self._memory.read(*_touched(pointers, mask))

        def store(pointers: Any, values: Any, mask: Any, *_: Any, **__: Any) -> None:
            with self._in_bounds("store"):
                self._memory.write(*_touched(pointers, mask), _lanes(values.data, pointers, mask))

        def atomic(pointers: Any, mask: Any = True) -> None:
            with self._in_bounds("atomic"):
                self._memory.locate(*_touched(pointers, mask))

        def assume(condition: Any) -> None:
            if not np.all(condition.data):
                self._flaw("hint", "`assume` is false")

        _before(builder, "create_masked_load", load)
        _before(builder, "create_masked_store", store)
        _before(builder, "create_atomic_cas", lambda pointers, *_: atomic(pointers))
        _before(builder, "create_atomic_rmw", lambda _, pointers, __, mask, *___: atomic(pointers, mask))
        builder.create_assume = assume

    @contextlib.contextmanager
    def _in_bounds(self, access: str) -> Iterator[None]:
        try:
            yield
        except OutOfBounds:
            self._flaw("bounds", f"this {access} reaches outside every tensor of the launch")
            raise _Stop from None

    def _watch_arithmetic(self) -> None:
        builder = self._interpreter.interpreter_builder

        def compute(first: Any, *_: Any) -> None:
            self._rough |= _is_emulated(first.dtype.scalar)

        def decide(first: Any, *_: Any) -> None:
            self._misled |= self._rough or _is_emulated(first.dtype.scalar)

        for name in dir(builder):
            if name in ("binary_op", "unary_op", "create_dot"):
                _before(builder, name, compute)
            elif name.startswith("create_fcmp") or name in ("create_fp_to_si", "create_fp_to_ui"):
                _before(builder, name, decide)

    def _watch_language(self) -> None:
        def hint(name: str, check: Callable[[Any, list[int], int], str | None]) -> Callable[..., Any]:
            def checked(input: Any, values: Any) -> Any:  # named as in Triton, for calls by keyword
                if isinstance(input, tl.tensor):
                    data = np.atleast_1d(input.handle.data).astype(np.int64)
                    sizes = [int(getattr(one, "value", one)) for one in _as_list(values)]
                    unit = _width(input.handle) if input.dtype.is_ptr() else 1
                    if len(sizes) == data.ndim and (why := check(data, sizes, unit)):
                        self._flaw("hint", f"`{name}` is false: {why}")
                return input

            return checked

        def truth(tensor: Any) -> bool:
            self._misled |= tensor.handle.data.size > 1  # `and` between tensors, which Python gets wrong
            return bool(tensor.handle.data.all())

        tl.multiple_of = hint("multiple_of", hints.false_multiple)
        tl.max_contiguous = hint("max_contiguous", hints.false_run)
        tl.max_constancy = hint("max_constancy", lambda data, sizes, _: hints.false_run(data, sizes, 0))
        tl.range = self._range
        tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())
        tl.tensor.__bool__ = truth

    def _range(self, *bounds: Any, step: Any = None, **_: Any) -> Iterator[Any]:
        """As in a compiled kernel, the counter is a tensor."""
        wide = any(isinstance(one, tl.tensor) and one.dtype.primitive_bitwidth > 32 for one in bounds)
        dtype, native = (tl.int64, np.int64) if wide else (tl.int32, np.int32)
        if step is not None:
            bounds = (0, *bounds, step)[-3:]
        for number in range(*bounds):
            yield tl.tensor(self._interpreter.TensorHandle(np.array([number], native), dtype), dtype)

    def _stand_in_for_libdevice(self) -> None:
        def stand_in(first: Any, *_: Any) -> Any:
            self._rough = True
            self._misled |= not first.dtype.is_floating()
            return first

        for name in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
            with contextlib.suppress(ImportError):
                module = importlib.import_module(name)
                vars(module).update({key: stand_in for key, value in vars(module).items() if inspect.isfunction(value)})


def _before(owner: Any, name: str, watch: Callable[..., None]) -> None:
    real = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        watch(*args, **kwargs)
        return real(*args, **kwargs)

    setattr(owner, name, watched)


def _builtin(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def either(*values: Any) -> Any:
        on_tensors = any(isinstance(value, tl.tensor) for value in values)
        return functools.reduce(getattr(tl, name), values) if on_tensors else plain(*values)

    return either


def _as_list(values: Any) -> list[Any]:
    values = getattr(values, "value", values)
    return list(values) if isinstance(values, (list, tuple)) else [values]


def _is_emulated(dtype: Any) -> bool:
    return bool(dtype.is_bf16() or dtype.is_fp8())


def _data(mask: Any) -> Any:
    """Masks come as handles or as arrays."""
    return mask if isinstance(mask, (np.ndarray, bool)) else mask.data


def _lanes(data: Any, pointers: Any, mask: Any) -> Any:
    shape = pointers.data.shape
    return np.broadcast_to(data, shape)[np.broadcast_to(_data(mask), shape).astype(bool)]


def _width(pointers: Any) -> int:
    return int(max(1, pointers.get_element_ty().primitive_bitwidth // 8))


def _touched(pointers: Any, mask: Any) -> tuple[Any, int]:
    return _lanes(pointers.data, pointers, mask).astype(np.uint64), _width(pointers)
