"""A job for the probe server, and its report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

from .common import JobLimits, KernelResources, RaisedError

IrForm = Literal["generic", "usual", "located"]
Ending = Literal["compiled", "stopped", "known"]
StopReason = Literal["timeout", "memory", "output", "cancelled", "server"]


class StopAfter(TypedDict):
    """A stage or, with a binding, one run of a pass in it."""

    stage: str
    binding: str | None
    occurrence: int
    once_allocated: bool  # stop earlier in that stage, as soon as its passes have laid out the kernel's memory


class ProbeJob(JobLimits):
    script: str
    environment: dict[str, str]  # the compiler's switches
    stage: str | None  # for a script that calls no back end: all its passes count as this stage
    stop_after: StopAfter | None
    known_ir: Sequence[str] | None  # digests of first-stage IR at which to stop, since their outcome is known
    types: bool  # note the type of every expression
    detail: bool  # note every pass as triton-opt writes it
    dump: int  # how many characters of IR to note at most; it needs `detail`
    show: IrForm | None  # note the first stage's input in that form, and stop
    measure: Sequence[str]  # the names of shared/measures.py, and of stages, to note where the run ends
    warm_up: bool  # compile in the server itself, and answer with a WarmUpReport


class _PassPlace(TypedDict):
    stage: str
    binding: str  # passes.ttgpuir.add_pipeline
    occurrence: int  # how often this stage has run the binding before


class PassStep(_PassPlace, total=False):
    pipeline: str | None  # as triton-opt writes it
    reproducer: str  # a file that may hold `pipeline`; the server reads it, and removes this key


class Timing(TypedDict):
    """The start of a pass or, with no binding, of the work between passes."""

    stage: str
    binding: str | None
    occurrence: int
    began: float  # CPU seconds since the job began


class _DumpPlace(TypedDict):
    stage: str
    binding: str | None
    is_mlir: bool


class IrDump(_DumpPlace, total=False):
    text: str | None  # missing if it is the same as before; None once the job's allowance is spent


class CompileFacts(TypedDict, total=False):
    """What a compile has seen on its way. It is written to a journal, so that it survives a crash."""

    ended: Ending  # missing if the compile did not end as planned
    language: str
    stages: list[str]  # all of the back end's
    stage: str  # the last that began
    step: PassStep | None  # the pass that was running
    steps: list[PassStep]
    laps: list[Timing]
    dumps: list[IrDump]
    types: list[list[object]]  # the rows of shared/expression_types.py
    ir: str
    ir_digest: str
    resources: KernelResources | None
    measures: dict[str, object]
    tool_refusals: dict[str, str | None]  # for each measure that is missing: what the tool that reads it said
    tool_flags: dict[str, list[str]]  # that ptxas or LLVM was seen to get, by stage
    exception: list[RaisedError]  # outermost first
    failed_at: tuple[str, int] | None  # a function of the script, and a line in it


class CompileReport(TypedDict, total=False):
    """How the process of one compile ended. A scan's compiles give these too."""

    stopped: StopReason | None  # why we ended it, if we did
    reason: str  # for `server`
    signal: int | None
    exit_code: int | None
    cpu_seconds: float
    waited: float  # the same, or the timeout that it passed, which counts time asleep too
    output: str
    addresses: list[int]  # of its stack; see shared/about.py
    facts: CompileFacts


class WarmUpReport(TypedDict):
    can_fork: bool  # false if the compile has left threads behind
