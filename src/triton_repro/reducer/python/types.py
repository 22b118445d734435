"""What the front end said about an expression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard


@dataclass(frozen=True)
class Tensor:
    """A run-time value. A scalar has no dimensions."""

    dtype: str  # Triton's short name (fp16, int32); for a pointer, of what it points to
    shape: tuple[int, ...] = ()
    pointer: bool = False
    layout: str = ""  # in Gluon: the name of the Opaque that stands for its layout

    @property
    def scalar(self) -> Tensor:
        """Return the type of one element."""
        return Tensor(self.dtype, pointer=self.pointer)

    @property
    def is_integer(self) -> bool:
        return not self.pointer and "int" in self.dtype and self.dtype != "int1"

    @property
    def has_8_bits(self) -> bool:
        return "8" in self.dtype

    @property
    def dtype_name(self) -> str:
        """Return the dtype as `tl.` spells it."""
        return self.dtype.replace("fp", "float").replace("bf16", "bfloat16")


@dataclass(frozen=True)
class Constant:
    """A value that is known at compile time, as source."""

    text: str


@dataclass(frozen=True)
class Opaque:
    """A block pointer, a descriptor or a layout. One can stand in for another of its type, but we cannot make one."""

    name: str


Type = Tensor | Constant | Opaque


def is_pointer(kind: Type | None) -> bool:
    return isinstance(kind, Tensor) and kind.pointer


def is_scalar(kind: Type | None) -> bool:
    return isinstance(kind, Tensor) and not kind.shape


def is_data(kind: Type | None) -> TypeGuard[Tensor]:
    """Say whether it is a tensor or scalar of numbers, which can be printed or stored."""
    return isinstance(kind, Tensor) and not kind.pointer


def type_from_json(data: Mapping[str, Any]) -> Type:
    if "constant" in data:
        return Constant(data["constant"])
    if "opaque" in data:
        return Opaque(data["opaque"])
    return Tensor(data["dtype"], tuple(data["shape"]), data["pointer"], data.get("layout", ""))
