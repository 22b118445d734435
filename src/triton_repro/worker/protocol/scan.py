"""The events in a scan's log. All processes of the program append to it, one line for each event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict, Union

from .common import TargetSpec

Guard = Literal["expects", "catches"]  # how the program was ready for an error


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


ScanEvent = Union[CompileEvent, AskEvent, MadeEvent, PlanEvent, StartEvent, EndEvent, XfailEvent, StopEvent]
