"""What the interpreter does, as the watchers of this package see it, and where they note their leads.

A watcher follows a value by setting an attribute on its handle, and on the handle of each result that comes from it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ...protocol.gpu import FoundLead
    from ..interpreter import Interpreter

MOVES = frozenset({"splat", "unsplat", "broadcast", "expand_dims", "reshape", "trans"})  # they compute nothing


class Operation(NamedTuple):
    name: str  # `fadd` for the builder's `create_fadd`; or `sum`, `reduce`, `scan` or `libdevice`
    arguments: tuple[Any, ...]
    operands: list[Any]  # the handles among them
    result: Any
    real: Any = None  # the builder's function

    def replayed(self, swap: Callable[[Any], Any]) -> Any:
        """Return the data that the operation gives for other operands."""
        return self.real(*(swap(each) if is_handle(each) else each for each in self.arguments)).data


class Access(NamedTuple):
    what: Literal["load", "store", "atomic"]
    pointers: Any
    mask: Any  # a handle, an array or True
    values: Any = None  # the handle of what is written
    adds_floats: bool = False

    def active(self, data: Any) -> Any:
        """Return the elements of `data` in the lanes that are not masked off."""
        shape = self.pointers.data.shape
        return np.broadcast_to(data, shape)[np.broadcast_to(mask_data(self.mask), shape).astype(bool)]


class Notes:
    def __init__(self, interpreter: Interpreter, line: Callable[[], int]) -> None:
        self.line = line  # returns where the kernel stands
        self._interpreter = interpreter
        self._leads: dict[object, FoundLead] = {}

    @property
    def leads(self) -> list[FoundLead]:
        return list(self._leads.values())

    def has(self, kind: str, line: int, tensor: str | None = None) -> bool:
        return (kind, line, tensor) in self._leads

    def add(self, lead: FoundLead) -> None:
        """Note a lead once for each line and tensor, with its greatest count."""
        if self._interpreter.misled:
            return
        key = (lead["kind"], lead.get("line"), lead.get("tensor"))
        known = self._leads.get(key)
        if known is None or abs(lead.get("count", 0)) > abs(known.get("count", 0)):
            self._leads[key] = lead


def is_handle(value: Any) -> bool:
    return type(value).__name__ == "TensorHandle"


def is_loaded(value: Any) -> bool:
    """Tell whether a value depends on a tensor's data. Some of Triton's types raise odd errors in `hasattr`."""
    return "is_loaded" in getattr(value, "__dict__", ())


def mask_data(mask: Any) -> Any:
    """Return the values of a mask, which comes as a handle or as an array."""
    return mask.data if is_handle(mask) else mask


def floats_of(handle: Any) -> Any:
    """Return a handle's values if they are floats of 16 bits or more, or else None."""
    data = handle.data
    if data.dtype.kind == "f":
        return data
    if data.dtype == np.uint16 and handle.dtype.scalar.is_bf16():
        return (data.astype(np.uint32) << 16).view(np.float32)
    return None
