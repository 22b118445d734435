"""Writes a kernel's arguments as Python text that needs no tensors. runners/scripts/ defines the stand-ins."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from typing import Any

from ..shared import compat
from ..shared.literals import tuple_text
from .module import StandaloneModule
from .values import tuple_source

_SMALL_BUFFER = 2**31 - 1  # AMD uses buffer instructions up to this size
_LARGE_BUFFER = _SMALL_BUFFER + 1
_TORCH_NAMES = {"i1": "bool", "u1": "bool", "bf16": "bfloat16"}


def argument_source(value: Any, module: StandaloneModule) -> str:
    """Return source for an argument of a launch, with a stand-in for each tensor."""
    if isinstance(value, tuple):
        return tuple_source(value, [argument_source(item, module) for item in value], module)
    if hasattr(value, "tma_desc_cpu_ptr"):
        return "TmaDescriptor()"
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _pointer(str(value.dtype).rpartition(".")[2], *_placement(value))
    if dataclasses.is_dataclass(value) and hasattr(value, "base") and hasattr(value, "block_shape"):
        fields = (f"{name}={argument_source(item, module)}" for name, item in vars(value).items())
        return f"descriptor({module.to_source(type(value))}, {', '.join(fields)})"
    return module.to_source(value)


def _placement(tensor: Any) -> tuple[int, int]:
    """Return the address and size of a tensor, as far as it has them: a fake tensor has neither."""
    address = 0
    size = _LARGE_BUFFER
    with contextlib.suppress(Exception):
        address = tensor.data_ptr()
    with contextlib.suppress(Exception):
        size = tensor.ptr_range() if hasattr(tensor, "ptr_range") else tensor.untyped_storage().size()
    return address, size


def _pointer(dtype: str, address: int, size: int) -> str:
    facts = [repr(dtype)]
    if address % 16:
        facts.append(f"address={address % 16}")
    if size > _SMALL_BUFFER:
        facts.append("size=2**31")
    return f"Pointer({', '.join(facts)})"


def arguments_of_signature(source: Any, module: StandaloneModule) -> dict[str, str]:
    """Return arguments from which a launch derives the signature and hints of a direct `triton.compile`."""
    facts = compat.source_facts(source)
    stand_ins = _StandIns(facts, source.fn.arg_names, module)
    arguments = {}
    for index, (name, parameter) in enumerate(zip(source.fn.arg_names, source.fn.params)):
        is_constant = (index,) in facts.constants
        if is_constant or name in facts.signature:
            arguments[name] = stand_ins.of_type(facts.signature.get(name), (index,))
        if is_constant and not parameter.is_constexpr:
            module.annotate(name, "constexpr")
    return arguments


class _StandIns:
    """Makes up a value for each type in a signature."""

    def __init__(self, facts: compat.SourceFacts, names: list[str], module: StandaloneModule) -> None:
        self._facts = facts
        self._names = names
        self._module = module
        self._is_for_amd = any("tt.pointer_range" in hints for hints in facts.hints.values())

    def of_type(self, kind: Any, path: tuple[int, ...]) -> str:
        if path in self._facts.constants:
            return self._module.to_source(self._facts.constants[path])
        if isinstance(kind, tuple):
            return tuple_text([self.of_type(item, (*path, index)) for index, item in enumerate(kind)])
        if kind.startswith("*"):
            return self._pointer(kind.lstrip("*k"), path)
        if found := re.fullmatch(r"tensordesc<(\w+)(\[[\d, ]+\])>", kind):
            return self._descriptor(found[1], found[2])
        if kind == "nvTmaDesc":
            return "TmaDescriptor()"
        return self._scalar(kind, path)

    def _pointer(self, element: str, path: tuple[int, ...]) -> str:
        address = 0 if self._has_hint(path, "tt.divisibility") else 8
        is_large = self._is_for_amd and not self._has_hint(path, "tt.pointer_range")
        return _pointer(_dtype_name(element), address, _LARGE_BUFFER if is_large else _SMALL_BUFFER)

    def _descriptor(self, element: str, block_shape: str) -> str:
        from triton.tools.tensor_descriptor import TensorDescriptor

        base = _pointer(_dtype_name(element), 0, 0)
        return f"descriptor({self._module.to_source(TensorDescriptor)}, base={base}, block_shape={block_shape})"

    def _scalar(self, kind: str, path: tuple[int, ...]) -> str:
        if kind in ("i1", "u1"):
            return "True"
        if kind not in ("i32", "fp32") and len(path) == 1:
            self._module.annotate(self._names[path[0]], _dtype_name(kind))
        if kind.startswith(("fp", "bf")):
            return "1.0"
        return "16" if self._has_hint(path, "tt.divisibility") else "2"

    def _has_hint(self, path: tuple[int, ...], hint: str) -> bool:
        return hint in self._facts.hints.get(path, ())


def _dtype_name(kind: str) -> str:
    """Return torch's name for a type: `i32` → `int32`. Triton accepts its own names for fp8 in place of torch's."""
    if found := re.fullmatch(r"(i|u|fp)(8|16|32|64)", kind):
        return {"i": "int", "u": "uint", "fp": "float"}[found[1]] + found[2]
    return _TORCH_NAMES.get(kind, kind)
