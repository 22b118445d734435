"""All that a shrink has learned. It holds private things too: report/redact.py decides what a bundle gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.manifest import ConditionRow, LaunchRow, WorkaroundRow
from triton_repro.model.outcome import Evidence
from triton_repro.model.problem import Problem
from triton_repro.model.reduced_ir import ReducedIr
from triton_repro.model.toolchain import MainCommit


@dataclass(frozen=True)
class SideFind:
    """Another crash that turned up on the way."""

    failure: Failure
    script: str
    reduced: bool  # otherwise it is a step of the reduction, and holds source that the result does not


@dataclass(frozen=True)
class Explanation:
    """What was learned by varying the compile and the compiler."""

    conditions: Sequence[ConditionRow] = ()
    workarounds: Sequence[WorkaroundRow] = ()
    configs: Mapping[int, Verdict] = field(default_factory=dict)  # by index into the autotuner's list
    releases: Mapping[Version, Evidence] = field(default_factory=dict)
    known_releases: Sequence[Version] = ()  # that exist, tried or not
    newest_release: Version | None = None  # that pip offers, if it was asked
    paths: Mapping[str, str] = field(default_factory=dict)  # of the programs that workarounds name; never stored
    side_finds: Sequence[SideFind] = ()
    seconds: float = 0.0
    complete: bool = False
    was_cut_short: bool = False  # by the budget or Ctrl-C, and not left out on request


@dataclass(frozen=True)
class Shrunk:
    finding: Finding  # what the reduction began with
    original: Case | None  # the user's own; None when it began with a reduced bundle from another machine
    case: Case
    failure: Failure
    script: str  # repro.py
    verified: bool
    control: str | None
    ir: ReducedIr | None
    explanation: Explanation
    problems: Sequence[Problem]  # of the installation
    old_names: Mapping[str, str] | None  # by new name, when identifiers were renamed; never stored
    probes: int
    seconds: float
    seconds_to_script: float | None
    complete: bool
    interrupted: bool
    launch: LaunchRow | None = None
    original_key: str | None = None  # under which the cache keeps the original
    files: Mapping[str, str] = field(default_factory=dict)  # that its kind of problem adds
    summary: Sequence[str] = ()  # what was measured, in sentences
    original_script: str = ""
    advice: str | None = None  # the next step, where that is not to file an issue
    rounds: int | None = None
    regression_test: str = ""  # test_regression.py
    programs: Mapping[str, str] = field(default_factory=dict)  # that the user chose in place of Triton's, by variable
    on_main: MainCommit | None = None  # where the Triton was a nightly
    has_stopped_early: bool = False  # the reduction did, since more time would have bought almost nothing
    seconds_to_workaround: float | None = None
    seconds_by_stage: Mapping[str, float] = field(default_factory=dict)
    seconds_in_rounds: float | None = None  # what the reduction would take with a core for each probe
