"""Runs one of torch's operators for tensors on the device.

The CPU's kernel computes it, in the same memory. If the CPU has none, or would take long, the results get only their
shapes and types, from the operator's meta kernel, and count as unwritten.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import generators, memory, repeats, shortfalls, unwritten
from .memory import CPU, DEVICE
from .schemas import Operator

# The most elements that one operator computes. Integers get more, since programs take their sizes from those.
_MOST_FLOATS = 1 << 20
_MOST_INTEGERS = 1 << 24
_PRODUCTS_PER_ELEMENT = 32  # a matrix product does this many in the time that other operators take for one element
# How the CPU's kernels refuse what a GPU's accept.
_ONLY_THE_CPU_REFUSES = re.compile(
    r"(?i:n[o']t (?:yet )?(?:implemented|support)|unsupported)|\bCPU\b|expected scalar type|ZeroDivisionError"
)
# Arguments that a GPU's kernels take from the CPU too.
_MAY_BE_ON_THE_CPU = re.compile(r"indices|lengths|offset|sizes|seed|step|rng_state|scalars")
_ZEROS = ("0", "0.0", "False")  # and not -0.0
_META = torch.device("meta")


class _Allowance:
    """The work that the CPU does for large operators, before meta kernels take over. Those take a second to load.

    The results count as unwritten either way, so that no outcome depends on what ran earlier.
    """

    _left: float = 1 << 26

    def covers(self, work: float) -> bool:
        self._left -= work
        return self._left >= 0


_allowance = _Allowance()


class Call:
    """One call of an operator."""

    def __init__(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._operator = operator
        self._given = dict(zip(operator.arguments, args), **keywords)
        self._tensors = [(name, each) for name in operator.tensors for each in _tensors_in(self._given.get(name))]
        inputs = [(name, tensor) for name, tensor in self._tensors if name not in operator.overwritten]
        self._unwritten = [(name, tensor) for name, tensor in inputs if memory.is_unwritten(tensor)]
        self._shape_needs_values = operator.values_decide_shape and any(map(self._decides_shape, self._tensors))
        self._is_transfer = operator.name == "copy_" and any(tensor.is_cpu for _, tensor in self._tensors)

    def run(self) -> Any:
        if self._fills_blank_memory_with_zeros():
            self._note_write("self", self._given["self"], is_unwritten=False)
            return self._given["self"]
        operator = self._operator
        if self._needs_values() or (operator.written and not operator.is_in_place):
            return self._run_anew()
        key = (operator, torch.get_default_dtype(), repeats.key_of(list(self._given.values())), *self._given)
        repeat = repeats.known.get(key)
        if repeat is None:
            result = self._run_anew()
            repeats.remember(key, result, self._work())
            return result
        if self._unwritten or repeat.has_had_enough():
            return self._skip() if operator.is_in_place else repeat.unwritten_result()
        return self._run_anew()

    def _needs_values(self) -> bool:
        """Tell whether the call gives more than tensors on the device whose shapes follow from its arguments'."""
        operator = self._operator
        return self._is_transfer or self._shape_needs_values or operator.returns_a_value or operator.is_collective

    def _run_anew(self) -> Any:
        self._refuse_mixed_devices()
        self._report_use()
        if not self._operator.has_cpu_kernel:
            return self._skip()
        if self._is_too_large():
            if not self._operator.is_in_place and _allowance.covers(self._work()):
                return self._compute(is_unwritten=True)
            with contextlib.suppress(NotImplementedError), shortfalls.made_up_for():  # it has no meta kernel
                return self._skip()
        return self._compute(is_unwritten=bool(self._unwritten))

    def _compute(self, *, is_unwritten: bool) -> Any:
        try:
            return self._run_on(CPU, is_unwritten=is_unwritten)
        except (RuntimeError, IndexError) as error:
            if self._operator.is_collective or not (self._unwritten or _ONLY_THE_CPU_REFUSES.search(str(error))):
                raise
            try:
                return self._skip()
            except NotImplementedError:
                raise error from None

    def _refuse_mixed_devices(self) -> None:
        if self._is_transfer or self._operator.is_collective:
            return
        for name, tensor in self._tensors:
            if tensor.is_cpu and tensor.dim() and not _MAY_BE_ON_THE_CPU.search(name):
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but found at least two devices, {DEVICE} and cpu!"
                )

    def _report_use(self) -> None:
        """Tell if unwritten values leave the device, or decide the shape of the result."""
        if not self._unwritten or self._operator.is_collective:
            return
        gives_a_value = self._operator.returns_a_value and self._operator.has_cpu_kernel
        gives_a_shape = self._shape_needs_values and any(map(self._decides_shape, self._unwritten))
        if self._is_transfer:
            unwritten.note_use(is_whole=memory.is_whole(self._given["self"].dtype))
        elif gives_a_value or gives_a_shape:
            unwritten.note_use(is_whole=True)

    def _decides_shape(self, argument: tuple[str, Any]) -> bool:
        name, tensor = argument
        if "indices" in self._given or "mask" in self._given:
            return name != "self" and tensor.dtype in (torch.bool, torch.uint8)
        return self._given.get("output_size") is None

    def _is_too_large(self) -> bool:
        if self._needs_values():
            return False
        has_floats = any(tensor.is_floating_point() or tensor.is_complex() for _, tensor in self._tensors)
        return self._work() > (_MOST_FLOATS if has_floats else _MOST_INTEGERS)

    def _work(self) -> float:
        """Estimate the cost of the call, in elements."""
        given = self._given
        shapes = [tensor.shape for _, tensor in self._tensors]
        work: float = max(map(math.prod, shapes), default=0)
        if self._operator.is_pointwise and len(shapes) > 1:  # they are broadcast
            axes = range(1, max(map(len, shapes)) + 1)
            return math.prod(max(shape[-axis] for shape in shapes if len(shape) >= axis) for axis in axes)
        for left, right in (("mat1", "mat2"), ("self", "mat2"), ("batch1", "batch2")):
            if left in given and right in given and given[right].dim():
                return max(work, int(given[left].numel() * given[right].size(-1)) / _PRODUCTS_PER_ELEMENT)
        if "convolution" in self._operator.name and given["weight"].dim() > 1:
            per_input = given["weight"].numel() / max(given["weight"].size(1), 1) / given.get("groups", 1)
            return max(work, float(given["input"].numel() * per_input) / _PRODUCTS_PER_ELEMENT)
        return work

    def _skip(self) -> Any:
        if self._operator.is_in_place:
            memory.mark_unwritten(self._given["self"])
            return self._given["self"]
        try:
            return self._run_on(_META, is_unwritten=True)
        except NotImplementedError:
            shortfalls.note("no-kernel", self._operator.name)
            raise

    def _fills_blank_memory_with_zeros(self) -> bool:
        if self._operator.name not in ("zero_", "fill_"):
            return False
        value = self._given.get("value", 0)
        return (
            isinstance(value, (int, float)) and str(value) in _ZEROS and memory.memory_of(self._given["self"]).is_blank
        )

    def _run_on(self, device: Any, *, is_unwritten: bool) -> Any:
        """Call the kernel of the CPU, or the meta kernel, and bring what it gives to the device."""
        stand_ins: list[tuple[str, Any, Any]] = []

        def replace(name: str, tensor: Any) -> Any:
            stand_in = self._stand_in(name, tensor, device)
            stand_ins.append((name, tensor, stand_in))
            return stand_in

        arguments = self._other_arguments(device)
        for name in arguments.keys() & self._operator.tensors:
            arguments[name] = _map_tensors(arguments[name], lambda tensor, name=name: replace(name, tensor))  # type: ignore[misc]
        result = self._operator.call(**arguments)

        originals = {}
        for name, tensor, stand_in in stand_ins:
            if name in self._operator.written:
                originals[id(stand_in)] = tensor
                self._bring_back(name, tensor, stand_in, is_unwritten=is_unwritten)

        def on_device(tensor: Any) -> Any:
            if id(tensor) in originals:
                return originals[id(tensor)]
            if tensor.device != device:  # a GPU's kernel would leave it on the CPU too
                return tensor
            copy = memory.uploaded(tensor)
            if is_unwritten:
                memory.mark_unwritten(copy)
            return copy

        return _map_tensors(result, on_device)

    def _other_arguments(self, device: Any) -> dict[str, Any]:
        """Return the arguments, with all but the tensors made fit for `device`."""
        operator = self._operator
        arguments = dict(self._given)
        if "device" in arguments:
            arguments["device"] = device
        if operator.is_random:
            arguments["generator"] = generators.for_one_call(arguments.get("generator")) if device == CPU else None
        if not operator.takes_numbers:  # torch hands us a number where its C++ side had wrapped one as a tensor
            for name in operator.tensors:
                if isinstance(number := arguments.get(name), (int, float, complex)):
                    dtype = torch.result_type(self._tensors[0][1], number)
                    arguments[name] = torch.tensor(number, dtype=_widest_like(number)).to(dtype)
        return arguments

    def _stand_in(self, name: str, tensor: Any, device: Any) -> Any:
        if not memory.is_on_device(tensor):
            return tensor
        if name in self._operator.written and not tensor.numel():  # the kernel may resize it
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        if device == CPU:
            return memory.on_host(tensor)
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    def _bring_back(self, name: str, tensor: Any, stand_in: Any, *, is_unwritten: bool) -> None:
        """Give an argument what the kernel wrote to its stand-in."""
        if stand_in is tensor:
            return
        if stand_in.shape != tensor.shape:
            was_empty = not tensor.numel()
            memory.resize(tensor, stand_in.shape)
            if was_empty and not stand_in.is_meta:
                memory.on_host(tensor).copy_(stand_in)
        if not stand_in.is_meta:
            memory.memory_of(tensor).is_blank = False
        self._note_write(name, tensor, is_unwritten=is_unwritten)

    def _note_write(self, name: str, tensor: Any, *, is_unwritten: bool) -> None:
        if is_unwritten:
            memory.mark_unwritten(tensor)
        elif name in self._operator.overwritten and tensor.nbytes >= memory.memory_of(tensor).size:
            memory.memory_of(tensor).is_unwritten = False


def _widest_like(number: complex) -> Any:
    return {float: torch.float64, complex: torch.complex128}.get(type(number))


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors_in(item)


def _map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
