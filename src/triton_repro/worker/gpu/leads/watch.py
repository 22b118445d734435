"""Hooks the watchers of this package into the interpreter, and gathers what they find."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import triton.language as tl

from . import combining
from .events import Access, Notes, Operation, is_handle, is_loaded
from .offsets import Offsets
from .reruns import Reruns
from .rounding import Rounding
from .values import Values
from .views import View, Views

if TYPE_CHECKING:
    from ...protocol.gpu import AuditJob, AuditReport
    from ..interpreter import Interpreter
    from ..memory import Memory

# These only pass their work on to another function of the builder.
_FORWARDING = ("create_load", "create_idiv", "create_tensor_pointer_load", "create_descriptor_load")
_LOADS = frozenset({"masked_load", "atomic_rmw", "atomic_cas", "descriptor_gather"})
_MOST_LIMITS = 256


def check_combining_functions(interpreter: Interpreter, path: str, notes: Notes) -> None:
    """Test each combining function from the file `path` on its inputs, before the interpreter applies it."""

    def checking(real: Callable[..., Any], *, is_scan: bool) -> Callable[..., Any]:
        def apply(this: Any, inputs: Any) -> Any:
            function = this.combine_fn.fn
            line = notes.line()
            is_known = notes.has("not associative", line) or notes.has("not commutative", line)
            if function.__code__.co_filename == path and not is_known:
                axis = getattr(this.axis, "value", this.axis)
                if rule := combining.broken_rule(interpreter, this.combine_fn, list(inputs), axis, is_scan=is_scan):
                    notes.add({"kind": rule, "line": line, "name": function.__name__})
            return real(this, inputs)

        return apply

    module = interpreter.module
    module.ReduceOps.generic_reduce = checking(module.ReduceOps.generic_reduce, is_scan=False)
    module.ScanOps.generic_scan = checking(module.ScanOps.generic_scan, is_scan=True)


class Watch:
    """Looks for all other leads.

    It sets `view` on a pointer that comes from an argument, and `is_loaded` on all that depends on a tensor's data.
    """

    def __init__(self, job: AuditJob, interpreter: Interpreter, memory: Memory, notes: Notes) -> None:
        settings = job["leads"]
        assert settings is not None
        self._settings = settings
        self._interpreter = interpreter
        self._memory = memory
        self._notes = notes
        self._values = Values(interpreter, notes)
        self._offsets = Offsets(interpreter, notes)
        self._rounding = Rounding(job["target"], notes)
        self._views = Views([], memory, notes)  # until the buffers are there
        self._reruns: Reruns | None = None
        self._limits: set[int] = set()
        self._data_decides = False  # a loaded value has decided a branch or a loop
        self._is_combining = False
        self._trouble: str | None = None

    def install(self) -> None:
        builder = self._interpreter.builder
        module = self._interpreter.module
        for name in dir(builder):
            if name.startswith("create_") and name not in _FORWARDING:
                setattr(builder, name, self._watched(name.removeprefix("create_"), getattr(builder, name)))
        for name, owner in (("reduce", module.ReduceOps), ("scan", module.ScanOps)):
            owner.apply_impl = self._watched_combining(name, owner.apply_impl)
        for name in ("BlockPointerHandle", "TensorDescHandle"):
            if owner := getattr(module, name, None):
                owner.materialize_pointers = _keeping_marks(owner.materialize_pointers)
        self._interpreter.on_pointer = self._on_pointer
        self._interpreter.on_control = self._on_control
        self._interpreter.on_libdevice = lambda operands, result: self._after("libdevice", operands, result)

    def on_launch(self) -> None:
        self._views = Views(self._settings["views"], self._memory, self._notes)
        if self._settings["twice"]:
            self._reruns = Reruns(self._views.all, self._settings["restored"], self._memory)

    def on_program(self, turn: int) -> None:
        if self._reruns and turn == self._settings["twice"]:
            self._reruns.start_again()

    def on_access(self, access: Access) -> None:
        self._safely(self._on_access, access)

    def add_to(self, report: AuditReport) -> None:
        """Add what can be told only at the end of the run."""
        self._safely(self._add_to, report)
        if self._trouble:
            report["lost_track"] = self._trouble

    def _safely(self, watch: Callable[..., None], *args: Any) -> None:
        """Call a watcher. If one trips, they all stop, since the audit's own results matter more than leads."""
        if self._trouble is None:
            try:
                watch(*args)
            except Exception as error:
                self._trouble = f"{type(error).__name__}: {error}"

    def _add_to(self, report: AuditReport) -> None:
        has_ended = 0 < report["programs"] == report["of"]
        if self._reruns:
            changed = self._reruns.changed() if has_ended else []
            for view in filter(self._views.is_read, changed):
                self._notes.add({"kind": "trial runs", "tensor": view.name})
        elif not self._interpreter.misled:
            builder = self._interpreter.builder
            last = tuple(size - 1 for size in builder.grid_dim)
            tells_nothing = self._data_decides or (not has_ended and builder.grid_idx == last)
            report["uses"] = self._views.uses(last=None if tells_nothing else last, is_complete=has_ended)
            report["limits"] = sorted(self._limits)
            if has_ended:
                self._views.note_nan_that_is_left()

    def _watched(self, name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **keywords: Any) -> Any:
            result = real(*args, **keywords)
            if result is not None:
                self._after(name, args, result, real)
            return result

        return watched

    def _watched_combining(self, name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a reduction or a scan, so that it counts as one operation."""

        def watched(this: Any, inputs: Any) -> Any:
            self._is_combining = True
            try:
                results = real(this, inputs)
            finally:
                self._is_combining = False
            is_sum = this.combine_fn is tl.standard._sum_combine
            arguments = (getattr(this.axis, "value", this.axis), *(each.handle for each in inputs))
            handles = tuple(each.handle for each in _flattened([results]))
            self._after("sum" if is_sum else name, arguments, handles)
            return results

        return watched

    def _after(self, name: str, arguments: tuple[Any, ...], results: Any, real: Any = None) -> None:
        if not self._is_combining:
            self._safely(self._on_results, name, arguments, results, real)

    def _on_results(self, name: str, arguments: tuple[Any, ...], results: Any, real: Any) -> None:
        depends_on_data = name in _LOADS or any(map(is_loaded, _flattened(arguments)))
        operands = [each for each in arguments if is_handle(each)]
        for result in results if isinstance(results, tuple) else [results]:
            if depends_on_data:
                result.is_loaded = True
            if is_handle(result) and operands:
                self._on_operation(Operation(name, arguments, operands, result, real))

    def _on_operation(self, operation: Operation) -> None:
        if operation.name not in _LOADS and (view := _view_of(operation)):
            operation.result.view = view
        if operation.name.startswith("icmp") and len(self._limits) < _MOST_LIMITS:
            ends = [(each.data.flat[0], each.data.flat[-1]) for each in operation.operands]
            self._limits.update(int(first) for first, last in ends if first == last)
        self._values.on_operation(operation)
        self._offsets.on_operation(operation)
        self._rounding.on_operation(operation)

    def _on_access(self, access: Access) -> None:
        view = getattr(access.pointers, "view", None)
        tensor = view.name if view else None
        if view:
            self._views.on_access(access, view, self._interpreter.builder.grid_idx)
        if access.what != "load":
            self._values.on_write(access, tensor)
            self._data_decides |= not view  # we cannot tell what it writes
        if access.adds_floats:
            self._rounding.on_atomic_sum(access, tensor)

    def _on_pointer(self, handle: Any) -> None:
        handle.view = self._views.next_at(int(handle.data.item()))

    def _on_control(self, handle: Any) -> None:
        self._data_decides |= is_loaded(handle)


def _view_of(operation: Operation) -> View | None:
    """Return the argument that the result points into. A choice between two has none."""
    if not operation.result.dtype.scalar.is_ptr() or operation.result.data.dtype != np.uint64:
        return None
    views = {getattr(each, "view", None) for each in operation.operands if each.dtype.scalar.is_ptr()}
    return views.pop() if len(views) == 1 else None


def _keeping_marks(real: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the method that turns a block pointer or a descriptor into plain pointers."""

    def materialize(this: Any, *args: Any) -> Any:
        pointers, mask = real(this, *args)
        base = this.base
        pointers.view = getattr(base, "view", None)
        if hasattr(base, "exact"):
            pointers.exact = pointers.data + (base.exact - base.data)
            pointers.wrapped_at = base.wrapped_at
        if any(map(is_loaded, _flattened([this, *args]))):
            pointers.is_loaded = True
        return pointers, mask

    return materialize


def _flattened(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from value
        else:
            yield value
