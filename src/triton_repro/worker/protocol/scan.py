"""The events in a scan's log. All processes of the program append to it, one line for each event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict, Union

from .common import TargetSpec

Guard = Literal["expects", "catches"]  # how the program was ready for an error


class PlaceData(TypedDict):
    """A line of the program's own code."""

    file: str
    line: int
    traceback: str  # empty if no call leads there


class DefineEvent(TypedDict):
    """The program has a `@triton.jit` function."""

    type: Literal["Define"]
    module: str
    kernel: str
    is_compiled: bool  # by itself or as a helper; a second event says so


class TrimEvent(TypedDict):
    """An autotuner has more configs than --max-configs."""

    type: Literal["Trim"]
    module: str
    kernel: str
    configs: int


class BranchEvent(TypedDict):
    """What the program does next depends on values that no kernel wrote."""

    type: Literal["Branch"]
    test: str
    code: str  # of that line
    place: PlaceData


ShortfallCause = Literal[
    "no-kernel",  # neither the CPU's kernel nor a meta kernel gives the operator's result, so it raises
    "padding",  # Inductor would time it with and without padding
]


class ShortfallEvent(TypedDict):
    """The stand-in for the GPU cannot do with an operator what a GPU would."""

    type: Literal["Shortfall"]
    test: str
    cause: ShortfallCause
    operator: str
    place: PlaceData


class UncaughtEvent(TypedDict):
    """An error or a signal has ended a thread or a process."""

    type: Literal["Uncaught"]
    test: str
    ends: Literal["thread", "process"]
    reason: str
    place: PlaceData | None


class CompileEvent(TypedDict):
    """A compile is known. Its CompileRecord is in the file records/KEY."""

    type: Literal["Compile"]
    key: str
    kernel: str
    module: str | None
    label: str
    gap: str | None  # why no copy can stand for it
    target: TargetSpec | None
    triton: str  # the package's folder


class AskEvent(TypedDict):
    """A test needs a compile."""

    type: Literal["Ask"]
    test: str  # empty outside any test
    keys: Sequence[str]  # several for an autotuner
    loads: bool  # a kernel that is only compiled need not fit the GPU
    guard: Guard | None
    raised: Sequence[str]  # the compiles whose error the test was given
    has_all_configs: bool  # it is an autotuner's call, from which --max-configs is known to have taken nothing


class MadeEvent(TypedDict):
    """The program has compiled it for real. Its CompileReport is in the file reports/KEY."""

    type: Literal["Made"]
    key: str
    is_fresh: bool  # in this run, and not in an earlier one


class PlanEvent(TypedDict):
    type: Literal["Plan"]
    tests: list[str]


class StartEvent(TypedDict):
    type: Literal["Start"]
    test: str
    place: PlaceData | None  # of its function


class EndEvent(TypedDict):
    type: Literal["End"]
    test: str


class XfailEvent(TypedDict):
    type: Literal["Xfail"]
    test: str
    errors: list[str]  # the classes that it expects; empty for any


class StopEvent(TypedDict):
    """A test did not come to its end."""

    type: Literal["Stop"]
    test: str
    reason: str
    is_skip: bool
    is_last_check: bool  # so nothing was left to launch
    escaped: list[str]  # the compiles whose error ended it
    place: PlaceData | None


ScanEvent = Union[
    DefineEvent,
    TrimEvent,
    BranchEvent,
    ShortfallEvent,
    UncaughtEvent,
    CompileEvent,
    AskEvent,
    MadeEvent,
    PlanEvent,
    StartEvent,
    EndEvent,
    XfailEvent,
    StopEvent,
]
