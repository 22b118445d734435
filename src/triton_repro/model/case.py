"""A Case is all that one compile needs, as plain immutable data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from triton_repro.model.codec import Count, Json, convert, encode
from triton_repro.model.launch import Launch
from triton_repro.model.variation import Pairs, Variation

T = TypeVar("T")

_PAIRS = ("arguments", "options", "environment")


def pairs(mapping: Mapping[str, str]) -> Pairs:
    return tuple(mapping.items())


@dataclass(frozen=True)
class Target:
    """The fields of Triton's GPUTarget. `arch` is a Python literal, since each back end has its own type."""

    backend: str
    arch: str
    warp_size: Count
    name: str  # as the user writes it: cuda:90

    def __str__(self) -> str:
        return self.name

    @property
    def constructor(self) -> str:
        """Return the Python expression that makes this target."""
        return f"GPUTarget({self.backend!r}, {self.arch}, {self.warp_size})"


NO_TARGET = Target("none", "None", 0, "none")  # for what needs none, such as a tool


class SourceLine(NamedTuple):
    file: str
    line: int


class _Stored:
    """Writes and reads `case.json`, where pairs are objects."""

    def to_json(self) -> Json:
        data = {name: encode(value) for name, value in vars(self).items() if name not in ("origins", "launch")}
        if not data.get("by_name"):  # saved runs are found by a digest of this
            data.pop("by_name", None)
        data |= {name: dict(data[name]) for name in _PAIRS if name in data}
        if isinstance(self, KernelCase) and self.launch:
            data["launch"] = self.launch.to_json()
        return {"form": "ir" if isinstance(self, IrCase) else "kernel", **data}

    @classmethod
    def from_json(cls: type[T], data: Mapping[str, Any]) -> T:
        """Read what `to_json` wrote. Raise ValueError if it is something else."""
        fields = dict(data)
        for name in _PAIRS:
            if isinstance(data.get(name), dict):
                fields[name] = list(data[name].items())
        if isinstance(launch := data.get("launch"), dict) and launch.get("control"):
            fields["launch"] = {**launch, "control": vars(Variation.from_json(launch["control"]))}
        return convert(fields, cls)


@dataclass(frozen=True)
class KernelCase(_Stored):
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
    launch: Launch | None = None  # for a failure on the GPU


@dataclass(frozen=True)
class IrCase(_Stored):
    """MLIR, LLVM IR or assembly, and the part of the back end that compiles it. Options are Python literals."""

    text: str
    stage: str  # the first to run: TTGIR enters `llir`, and LLVM IR enters `ptx` or `amdgcn`
    options: Pairs
    environment: Pairs
    target: Target
    # Only these of that stage's passes run, in their order. Each is the binding that adds it, with `#2` for
    # that binding's second use. For a tool, they are spelled as in --pass-pipeline.
    passes: tuple[str, ...] = ()
    to_the_end: bool = True  # whether all that follows the last of `passes` runs too
    language: str = "TRITON"  # or GLUON, which has other stages
    tool: tuple[str, ...] = ()  # a `triton-opt`-like command, which takes the place of the back end
    by_name: bool = False  # `passes` are spelled as for a tool, and run through their bindings with no back end

    @property
    def is_mlir(self) -> bool:
        return self.stage in ("mlir", "ttir", "glir", "ttgir", "llir")


@dataclass(frozen=True)
class CommandCase:
    """A shell command that uses Triton in its own way. It can be run, and neither reduced nor bundled."""

    command: str
    folder: str
    target: Target  # NO_TARGET leaves the machine's GPU to it
    options: Pairs = ()
    environment: Pairs = ()
    allow_writes: bool = False  # with a target, its writes are otherwise held back

    def to_json(self) -> Json:
        return {"command": self.command, "allow_writes": self.allow_writes}


Case = KernelCase | IrCase | CommandCase


def case_from_json(data: object) -> Case:
    """Read a `case.json` of either form. Raise ValueError if it is neither."""
    fields = convert(data, Json)
    if fields.get("form") not in ("kernel", "ir"):
        raise ValueError("form must be one of ir, kernel")
    return IrCase.from_json(fields) if fields["form"] == "ir" else KernelCase.from_json(fields)


def launch_of(case: KernelCase) -> Launch:
    """Return the launch of a case that is known to have one."""
    assert case.launch is not None
    return case.launch


def with_launch(case: KernelCase, **fields: Any) -> KernelCase:
    """Return the case with these fields of its launch changed."""
    return replace(case, launch=replace(launch_of(case), **fields))


def kernel_of(case: Case) -> KernelCase:
    """Narrow the type of a case that is known to be a kernel."""
    assert isinstance(case, KernelCase)
    return case


def ir_of(case: Case) -> IrCase:
    """Narrow the type of a case that is known to be IR."""
    assert isinstance(case, IrCase)
    return case
