"""A job for the GPU server, and its report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict, Union

from .common import TargetSpec

Phase = Literal["launch", "control"]
FlawKind = Literal["hint", "alignment", "bounds", "race", "assertion", "loop"]
LeadKind = Literal[  # those that an audit finds by itself; model/lead.py explains them
    "wraps",
    "trial runs",
    "not associative",
    "not commutative",
    "writes outside",
    "reads outside",
    "not finite",
    "unwritten",
    "cast",
    "narrow sum",
    "tf32",
    "float atomics",
]


class ScriptJob(TypedDict):
    """What every job has."""

    script: str  # from gpu/script.py
    environment: dict[str, str]  # the compiler's switches
    target: TargetSpec
    cache: str  # what one process compiles, another finds here
    timeout: float
    tolerance: float | None  # of floats, if it is to be less than usual


class CompileJob(ScriptJob):
    """Compile the script's kernel with no GPU, and note the type of every expression."""

    do: Literal["compile"]
    ptx: bool  # send the PTX too


class ViewSpec(TypedDict):
    """A tensor argument, as the program passed it."""

    argument: str
    buffer: int  # in the order of the script's allocations
    width: int  # bytes in an element
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]


class LeadSettings(TypedDict):
    views: list[ViewSpec]
    twice: int  # if not 0, run only so many programs, and then those again
    restored: Sequence[str]  # the arguments to put back in between


class AuditJob(ScriptJob):
    """Run the launch in Triton's interpreter, and look for bugs of the kernel's own."""

    do: Literal["audit"]
    source: str  # of the kernel
    offset: int  # the lines of the script before `source`
    seconds: float  # of CPU time
    first: Sequence[int]  # the program of the grid to begin with
    results: str | None  # a file for what can be expected of the GPU
    leads: LeadSettings | None  # without these, only combining functions are tested for leads


class InterpretJob(ScriptJob):
    """Run the script's control, which is Triton's interpreter."""

    do: Literal["interpret"]
    results: str  # a file for what it computes
    against: str | None  # a file of results to compare that with


class LaunchJob(ScriptJob):
    """Launch on the GPU, and compare with the control."""

    do: Literal["launch"]
    runs: int
    timed: bool  # measure how long the kernel takes, and compare nothing
    against: str | None  # a file of results that take the place of the control's


GpuJob = Union[CompileJob, AuditJob, InterpretJob, LaunchJob]


class KernelFlaw(TypedDict):
    kind: FlawKind  # `alignment` is for the first access after a false hint
    line: int
    text: str
    sure: bool


class FoundLead(TypedDict, total=False):
    """model/lead.py explains the fields."""

    kind: LeadKind
    line: int
    tensor: str | None
    name: str
    count: int
    total: int
    error: float


class TensorUse(TypedDict, total=False):
    tensor: int  # among the views
    line: int  # of the first access
    steps: list[int]  # in elements: between neighbouring lanes, and between the first program and its neighbours
    is_read: bool
    store_line: int
    last_written: list[int]  # that element's index, if the stores are the same for any data
    written: int  # how many elements, if the whole grid ran


class AuditReport(TypedDict, total=False):
    flaws: list[KernelFlaw]  # each kind at each line once
    hazards: list[str]  # patterns that may be meant, and that a reduction must not bring in
    programs: int  # how many ran to their end
    of: int  # how many the grid has
    extents: list[int]  # how many elements of each buffer were within reach
    stuck: list[int]  # the lines, outermost first, at which one program had used most of the time when that ran out
    misled: bool  # a value that the interpreter gets wrong has decided something
    gave_up: str  # what the interpreter could not do
    seconds: float  # until the first flaw, or the end
    decides: bool  # a float decided something, so its last bit can change a result at will
    inexact: str | None  # what the interpreter computes otherwise than a GPU, so that its results are no reference
    steady: bool | None  # its results survived what gpu/reference.py does, if that ran
    leads: list[FoundLead]
    uses: list[TensorUse]
    limits: list[int]  # the numbers that indices were compared with
    lost_track: str  # why the search for leads ended early


class GpuReport(TypedDict, total=False):
    """A fork sends parts of this as it goes, and the server adds them up."""

    stopped: Literal["timeout", "cancelled"] | None  # why we ended the fork, if we did
    signal: int | None
    output: str
    error: str
    phase: Phase | None  # of the kernel that was running
    types: list[list[object]]  # of a compile that succeeded
    ptx: str | None
    audit: AuditReport
    wrong: list[str]  # how the results differ, if the launches ran to their end
    buffers: list[str]  # the script's names for those that differ from the control's
    launch_seconds: float
    rate: float  # the share of launches with a wrong result
    share: float  # of the elements that differ from the control's, in the buffer where that is greatest
    unsteady: bool  # two runs of the control differ
    done: bool  # for the server: the fork has finished the job
    reusable: bool  # for the server: the fork can take another job
