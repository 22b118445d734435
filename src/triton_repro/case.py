"""A Case is all that one compile needs, as plain immutable data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Pairs = tuple[tuple[str, str], ...]


def pairs(mapping: Mapping[str, str]) -> Pairs:
    return tuple(mapping.items())


@dataclass(frozen=True)
class Target:
    """The fields of Triton's GPUTarget. `arch` is a Python literal, since each back end has its own type."""

    backend: str
    arch: str
    warp_size: int
    name: str  # as the user writes it: cuda:90

    def __str__(self) -> str:
        return self.name

    @property
    def constructor(self) -> str:
        return f"GPUTarget({self.backend!r}, {self.arch}, {self.warp_size})"


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int


@dataclass(frozen=True)
class KernelCase:
    """A kernel in a self-contained module, and the call that compiles it.

    Arguments and options are Python expressions over that module. A tensor is written
    `Pointer("float16")`, with the facts from which each Triton derives its own hints.
    """

    source: str
    kernel: str
    arguments: Pairs
    options: Pairs
    environment: Pairs
    target: Target
    # Where each line of `source` came from. It holds the user's paths, so it is never stored.
    origins: Mapping[int, SourceLine] = field(default_factory=dict, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "form": "kernel",
            "source": self.source,
            "kernel": self.kernel,
            "arguments": dict(self.arguments),
            "options": dict(self.options),
            "environment": dict(self.environment),
            "target": vars(self.target),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> KernelCase:
        return cls(
            source=data["source"],
            kernel=data["kernel"],
            arguments=pairs(data["arguments"]),
            options=pairs(data["options"]),
            environment=pairs(data["environment"]),
            target=Target(**data["target"]),
            origins={int(line): SourceLine(*place) for line, place in data.get("origins", {}).items()},
        )


Case = KernelCase


def case_from_json(data: Mapping[str, Any]) -> Case:
    return KernelCase.from_json(data)
