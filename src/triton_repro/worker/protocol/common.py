"""Parts that several messages share."""

from __future__ import annotations

from typing import TypedDict


class TargetSpec(TypedDict):
    """The fields of Triton's GPUTarget."""

    backend: str
    arch: str  # a Python literal, since each back end has its own type
    warp_size: int
    name: str  # as the user writes it: cuda:90


class DeviceSpec(TypedDict):
    """The GPU that a program is told it has."""

    name: str
    capability: tuple[int, int]
    processors: int
    shared_memory: int  # the most that one block may ask for, in bytes
    memory_gib: int
    max_threads: int
    tensor_memory_columns: int
    is_known: bool  # otherwise its limits are a guess, and no kernel is held to them


class JobLimits(TypedDict):
    timeout: float  # seconds until a compile counts as a hang
    memory: int  # bytes


class RaisedError(TypedDict):
    """One exception of a chain."""

    types: list[str]  # its class and the bases of that
    text: str
    frames: list[tuple[str, str, str | None]]  # inside Triton, innermost first: function, place and code


class KernelResources(TypedDict, total=False):
    """What a compiled kernel asks of the GPU."""

    shared: int | None  # bytes
    num_warps: int | None
    tmem_size: int | None  # columns
    registers: int | None  # of each thread, where they may be too many
    matrix_instructions: list[str]  # the kinds in its assembly, where that was read


class ValueType(TypedDict, total=False):
    """The value of an expression in a kernel: a tensor (the first four keys), a constant, or opaque."""

    dtype: str
    shape: list[int]
    pointer: bool
    layout: str  # in Gluon: as `opaque` names that layout
    constant: str  # as Python text
    opaque: str  # the name of a type that cannot be made from a literal


class InterpreterDescription(TypedDict):
    """What installation.py prints."""

    abi: str
    version: str
    has_pip: bool
    has_setuptools: bool
    path: list[str]  # where it looks for packages
    triton: str | None  # the folder of the package that it would import


class TritonDescription(TypedDict):
    """A server's first message."""

    version: str
    distribution: str | None
    commit: str | None
    python: str  # the interpreter's version
    folder: str  # of the package
    library: str  # libtriton.so


class StartError(TypedDict):
    """A server's first and last message, if Triton does not import."""

    error: str
