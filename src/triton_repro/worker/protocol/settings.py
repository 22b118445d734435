"""The JSON variables of the environment that steer the hook in the user's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from .common import DeviceSpec, JobLimits, TargetSpec


class HookSettings(TypedDict):
    """The value of HOOK_VARIABLE. The hook is installed only if that is set. It has a folder, a target or both."""

    folder: str | None  # for the records; None to record nothing
    cache: str  # for Triton's cache
    target: TargetSpec | None  # the GPU to fake; None to use the real one
    device: DeviceSpec | None  # given with `target`


class LaunchChoice(TypedDict):
    """One kernel, from its launch `number` on."""

    kernel: str
    number: int


class ControlSpec(TypedDict):
    """Another way to compile a kernel inside the user's program."""

    environment: dict[str, str]
    options: dict[str, object]
    passes: str | None  # a pattern for the bindings of those to leave out
    other_warps: bool  # twice or half as many as the kernel asks for


class LaunchSettings(TypedDict):
    """The value of LAUNCHES_VARIABLE, for a run on a real GPU."""

    folder: str
    shared: str  # a folder for all runs of the program
    seed: int  # of all those runs
    timeout: float  # seconds until a launch counts as a hang
    record: bool  # wait for each launch, and record the first that fails; otherwise only watch the GPU's state
    keep: bool  # also record the first launches of each compiled kernel, and the latest of a few
    only: LaunchChoice | None  # copy the tensors of these launches alone
    steps: Sequence[int]  # the same, for launches that an earlier run has named in MISSED_FILE
    test: str | None  # the test whose check failed. Launches of other tests are only counted
    controls: dict[str, ControlSpec]  # by the name of a kernel; "" stands for all
    compare: bool  # launch both with and without `controls`, and keep each kernel's launch that differs most
    spoil: dict[str, Sequence[str]]  # by kernel: the parameters whose tensors get other values after each launch


class ScanSettings(JobLimits):
    """The value of SCAN_VARIABLE."""

    folder: str  # for this run's log, records and reports
    store: str  # for compiles that a later scan can use again
    programs: Sequence[str]  # the paths of the tools, such as ptxas, that the scan's own compiles use
    max_configs: int | None  # of each autotuner


class WriteSettings(TypedDict):
    """The value of WRITES_VARIABLE, for a program that must not change the user's files."""

    refuse: bool  # false under an overlay, where writes do no harm
    is_alone: bool  # the kernel refuses nothing
    own_folders: list[str]  # where the program may write
    log: str  # for what is refused, with a zero byte after each
