"""What the hook writes down about a compile or a launch in the user's program."""

from __future__ import annotations

from typing import Literal, TypedDict

from .common import KernelResources, RaisedError, TargetSpec

LaunchFailure = Literal["hang", "device"]


class KernelCaseData(TypedDict):
    """A kernel and its launch as Python text that needs only Triton."""

    form: Literal["kernel"]
    source: str
    kernel: str  # its name in `source`
    arguments: dict[str, str]
    options: dict[str, str]
    environment: dict[str, str]
    target: TargetSpec
    origins: dict[int, tuple[str, int]]  # by line of `source`: the user's file and line


class IrCaseData(TypedDict, total=False):
    """The same compile from IR. For a kernel, `text` is missing until the front end has run."""

    form: Literal["ir"]
    options: dict[str, str]
    environment: dict[str, str]
    target: TargetSpec
    text: str
    stage: str
    language: str


class CompileRecord(TypedDict, total=False):
    kernel: str
    module: str
    home: str  # in a scan: its module, and the function or class around it
    case: KernelCaseData  # missing if the kernel cannot be written as source
    ir_case: IrCaseData
    gaps: list[str]  # what the copy lacks
    is_too_deep: bool  # it nests too deeply to be described
    programs: dict[str, str]  # the tools that replace the wheel's, by variable
    config: dict[str, str]  # the autotuner's, for this compile
    configs: list[dict[str, str]]
    config_arguments: list[dict[str, str] | None]  # what the heuristics give under each config, where that is known
    derived: list[str]  # the arguments that heuristics compute
    read_by_heuristics: list[str] | None  # the arguments that they may read; None if that is unknown
    tuned: list[str]  # the arguments and options that the config sets
    error: list[str]  # the class of the exception that ended it, and the bases of that
    exception: list[RaisedError]
    resources: KernelResources | None
    pid: int
    cpu_seconds: float  # of its process, as it began
    python: str
    triton: str  # the folder that holds the package


class TensorLayout(TypedDict):
    argument: str
    dtype: str
    shape: list[int]
    strides: list[int]
    buffer: str
    offset: int


class ValueSummary(TypedDict):
    low: float
    high: float
    mean: float
    spread: float


class _Allocation(TypedDict):
    name: str
    dtype: str
    count: int


class BufferRecord(_Allocation, total=False):
    table: list[str]  # what its elements point to, if they are addresses
    summary: ValueSummary  # if its contents are in the file NAME.bin


class TrialRunsRecord(TypedDict):
    """model/lead.py explains the fields."""

    restored: list[str]
    lines_above: int


class LaunchRecordData(CompileRecord, total=False):
    kind: LaunchFailure | Literal["mismatch"]  # the last for a launch that is kept, to be checked later
    number: int  # among the launches of its kernel, from 1
    grid: list[int]
    is_trial: bool  # an autotuner made it, to time a config
    is_whole: bool  # the contents of all its buffers were copied
    on_side_stream: bool
    gap: float  # by how much its results differ under the control, if the run compares; see gpu/comparison.py
    grids: list[list[int] | None]  # under each config, where that is known
    trial_runs: TrialRunsRecord | None
    tensors: list[TensorLayout]
    buffers: list[BufferRecord] | None  # None if the tensors were not copied
    model_lines: list[tuple[str, int]]  # the user's lines that a kernel of Inductor's computes


class CheckEnding(TypedDict, total=False):
    """An exception that ended a test or a process, or else the end of the test that a run is about."""

    test: str | None
    error: str  # the name of its class
    message: str  # its first lines
    place: tuple[str, int]  # the program's own innermost line
    # The last two need a run that records.
    compared: list[tuple[str, str]]  # the kernels and parameters that got the check's tensors, the latest first
    digest: str  # of the message and of those tensors, if it is known to depend on the results


class MemoryUse(TypedDict):
    """Of one process that has used the GPU, in bytes."""

    gpu: int
    gpu_free: int  # once that process has ended
    host: int
