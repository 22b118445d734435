"""What a KernelCase needs besides its compile in order to run on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

STAGE = "launch"


@dataclass(frozen=True)
class Switch:
    """A nearby way to compile: options as Python literals, and variables of the environment."""

    options: tuple[tuple[str, str], ...] = ()
    environment: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in (*self.environment, *self.options))

    def to_json(self) -> dict[str, Any]:
        return {"options": dict(self.options), "environment": dict(self.environment)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Switch:
        return cls(tuple(data["options"].items()), tuple(data["environment"].items()))


@dataclass(frozen=True)
class Buffer:
    """One allocation. `fill` names the function of worker/device/parts.py that makes its contents."""

    name: str  # b0, b1, ...: an argument points into it with `Pointer('float16', at='b0[3:]')`
    dtype: str  # as torch names it
    count: int
    fill: str = "zeros"
    details: str = ""  # that function's further arguments, as Python text


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    control: Switch | None = None  # for a wrong result: the way to compile that gives the right one
    tries: int = 1  # launches until we believe that a flaky failure is gone

    def to_json(self) -> dict[str, Any]:
        return {
            "grid": list(self.grid),
            "buffers": [vars(buffer) for buffer in self.buffers],
            "control": self.control and self.control.to_json(),
            "tries": self.tries,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | None) -> Launch | None:
        if data is None:
            return None
        control = Switch.from_json(data["control"]) if data["control"] else None
        buffers = tuple(Buffer(**buffer) for buffer in data["buffers"])
        return cls(tuple(map(int, data["grid"])), buffers, control, int(data["tries"]))
