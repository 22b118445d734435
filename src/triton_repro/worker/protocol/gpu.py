"""A job for the GPU server, and its report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict, Union

from .common import TargetSpec

Phase = Literal["launch", "control"]
FlawKind = Literal["hint", "alignment", "bounds", "race", "assertion", "loop"]


class ScriptJob(TypedDict):
    """What every job has."""

    script: str  # from gpu/script.py
    environment: dict[str, str]  # the compiler's switches
    target: TargetSpec
    cache: str  # what one process compiles, another finds here
    timeout: float


class CompileJob(ScriptJob):
    """Compile the script's kernel with no GPU, and note the type of every expression."""

    do: Literal["compile"]
    ptx: bool  # send the PTX too


class AuditJob(ScriptJob):
    """Run the launch in Triton's interpreter, and look for bugs of the kernel's own."""

    do: Literal["audit"]
    source: str  # of the kernel
    offset: int  # the lines of the script before `source`
    seconds: float  # of CPU time
    first: Sequence[int]  # the program of the grid to begin with
    results: str | None  # a file for what can be expected of the GPU


class InterpretJob(ScriptJob):
    """Run the script's control, which is Triton's interpreter."""

    do: Literal["interpret"]
    results: str  # a file for what it computes
    against: str | None  # a file of results to compare that with


class LaunchJob(ScriptJob):
    """Launch on the GPU, and compare with the control."""

    do: Literal["launch"]
    runs: int
    against: str | None  # a file of results that take the place of the control's


GpuJob = Union[CompileJob, AuditJob, InterpretJob, LaunchJob]


class KernelFlaw(TypedDict):
    kind: FlawKind  # `alignment` is for the first access after a false hint
    line: int
    text: str
    sure: bool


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
    rate: float  # the share of launches with a wrong result
    share: float  # of the elements that differ from the control's, in the buffer where that is greatest
    unsteady: bool  # two runs of the control differ
    done: bool  # for the server: the fork has finished the job
    reusable: bool  # for the server: the fork can take another job
