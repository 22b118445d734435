"""A kernel's arguments as Python text that needs no tensors. scripts/render.py defines the stand-ins."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from typing import Any

from ..shared import compat
from ..shared.literals import tuple_text
from .module import StandaloneModule
from .values import spell_tuple

_SMALL_BUFFER = 2**31 - 1  # AMD uses buffer instructions up to this size
_TORCH_NAMES = {"i1": "bool", "u1": "bool", "bf16": "bfloat16"}


def spell_argument(value: Any, module: StandaloneModule) -> str:
    if isinstance(value, tuple):
        return spell_tuple(value, [spell_argument(item, module) for item in value], module)
    if hasattr(value, "tma_desc_cpu_ptr"):
        return "TmaDescriptor()"
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _pointer(str(value.dtype).rpartition(".")[2], *_placement(value))
    if dataclasses.is_dataclass(value) and hasattr(value, "base") and hasattr(value, "block_shape"):
        fields = (f"{name}={spell_argument(item, module)}" for name, item in vars(value).items())
        return f"descriptor({module.spell(type(value))}, {', '.join(fields)})"
    return module.spell(value)


def _placement(tensor: Any) -> tuple[int, int]:
    """The address and size of a tensor, as far as it has them: a fake tensor has neither."""
    address, size = 0, _SMALL_BUFFER + 1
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
    """For a direct `triton.compile`: arguments from which a launch derives this signature and these hints."""
    signature, constants, hints = compat.source_facts(source)
    on_amd = any("tt.pointer_range" in hint for hint in hints.values())

    def spell(kind: Any, path: tuple[int, ...]) -> str:
        if path in constants:
            return module.spell(constants[path])
        if isinstance(kind, tuple):
            return tuple_text([spell(item, (*path, index)) for index, item in enumerate(kind)])
        aligned = "tt.divisibility" in hints.get(path, ())
        if kind.startswith("*"):
            large = on_amd and "tt.pointer_range" not in hints.get(path, ())
            return _pointer(_dtype_name(kind.lstrip("*k")), 0 if aligned else 8, _SMALL_BUFFER + large)
        if found := re.fullmatch(r"tensordesc<(\w+)(\[[\d, ]+\])>", kind):
            from triton.tools.tensor_descriptor import TensorDescriptor

            base = _pointer(_dtype_name(found[1]), 0, 0)
            return f"descriptor({module.spell(TensorDescriptor)}, base={base}, block_shape={found[2]})"
        if kind == "nvTmaDesc":
            return "TmaDescriptor()"
        if kind in ("i1", "u1"):
            return "True"
        if kind not in ("i32", "fp32") and len(path) == 1:
            module.annotate(source.fn.arg_names[path[0]], _dtype_name(kind))
        return "1.0" if kind.startswith(("fp", "bf")) else "16" if aligned else "2"

    arguments = {}
    for index, (name, parameter) in enumerate(zip(source.fn.arg_names, source.fn.params)):
        if (index,) in constants or name in signature:
            arguments[name] = spell(signature.get(name), (index,))
        if (index,) in constants and not parameter.is_constexpr:
            module.annotate(name, "constexpr")
    return arguments


def _dtype_name(kind: str) -> str:
    """`i32` → `int32`. Triton accepts its own names for fp8 in place of torch's."""
    if found := re.fullmatch(r"(i|u|fp)(8|16|32|64)", kind):
        return {"i": "int", "u": "uint", "fp": "float"}[found[1]] + found[2]
    return _TORCH_NAMES.get(kind, kind)
