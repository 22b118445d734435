"""A bundle's manifest.json. It may come from anyone, so all but the failure is optional, and every value is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from triton_repro.model.codec import Amount, Count
from triton_repro.model.failure import StoredFailure, Verdict
from triton_repro.model.launch import TensorArgument
from triton_repro.model.outcome import Subject
from triton_repro.model.problem import Problem

FORMAT = 2  # of the bundles that we write, and the newest that we can read


class _Row(msgspec.Struct):
    """A JSON object. It may have more keys than fields, since a later release may add some."""


@dataclass(frozen=True)
class TritonRow:
    version: str = "unknown"
    distribution: str | None = None
    commit: str | None = None


class OriginRow(_Row):
    module: str | None = None


class Machine(_Row):
    python: str | None = None
    platform: str | None = None


class Sizes(_Row):
    """The size before and after the reduction."""

    source_tokens: tuple[Count, Count] | None = None
    ir_ops: tuple[Count, Count] | None = None


class PassRow(_Row):
    file: str
    stage: str
    pass_name: str | None = msgspec.field(default=None, name="pass")
    changed: bool | None = None
    failed: bool = False


class IrTestRow(_Row):
    """How the reduced IR ends with a release that compiles the kernel."""

    version: str
    outcome: Verdict
    starts_earlier: bool = False  # than the IR that was reduced first, which failed there


class Tried(_Row, kw_only=True):
    value: Any = None
    outcome: Verdict


class ConditionRow(_Row, kw_only=True):
    name: str
    where: str
    value: Any = None
    tried: list[Tried]
    matters: bool | None = None


class WorkaroundRow(_Row):
    change: dict[str, Any]
    where: str = "option"
    sets: dict[str, Any] | None = None
    caution: str | None = None
    shared_memory: int | None = None
    losses: Sequence[str] = ()  # of the code that results
    remove: Sequence[dict[str, str]] = ()  # the autotuner's configs that fail under it
    unchecked: int = 0  # how many of them gave no answer
    accumulator: str | None = None  # the dtype in which the dots must now sum
    source: str | None = None  # where a reader gets the program that it names


class ConfigRow(_Row):
    config: dict[str, str]
    outcome: Verdict | None = None
    derived: dict[str, str] | None = None  # what the heuristics give under it, where known


class ReleaseRow(_Row):
    version: str
    outcome: Verdict
    detail: str = ""
    refused: bool = False  # it turns `program` down on purpose
    program: Subject | None = None  # the one that gave `outcome`
    original: Verdict | None = None  # where the original ran
    reduced: Verdict | None = None  # where the original answered for it
    original_refused: bool = False
    original_crashed: bool = False  # it ended with a signal, an assertion or a fatal error

    @property
    def is_of_original(self) -> bool:
        """Return whether `outcome` and `detail` come from the unreduced case."""
        return self.reduced is not None or self.program is Subject.ORIGINAL


class NightlyRow(ReleaseRow):
    """What a nightly of Triton's main branch answered."""

    commit: str = ""
    date: str | None = None  # of that commit


class SideFindRow(_Row, kw_only=True):
    script: str
    reduced: bool = False
    failure: StoredFailure


class LeadRow(_Row):
    kernel: str
    line: int | None  # in the user's file
    what: str


class LaunchRow(_Row):
    number: int | None = None
    grid: Sequence[Sequence[int]] = ()  # before and after
    blame: str | None = None
    stage: str | None = None
    data: str | None = None
    tensors: Sequence[TensorArgument] = ()
    workarounds: Sequence[WorkaroundRow] = ()
    summary: Sequence[str] = ()
    advice: str | None = None
    pass_name: str | None = msgspec.field(default=None, name="pass")  # without which the result is right
    pass_diff: str | None = None  # what that pass does to the reduced kernel
    leads: Sequence[LeadRow] = ()
    checked: int | None = None  # launches of the program, for a wrong result
    total: int | None = None

    @property
    def lacks_data(self) -> bool:
        """Return whether the failure needs tensor contents that the bundle leaves out."""
        return self.data == "left out"

    @property
    def blames_compiler(self) -> bool:
        return self.blame == "compiler"


class StepRow(_Row):
    name: str
    outcome: Verdict
    detail: str = ""
    purpose: str = ""
    wheel: str | None = None  # the version of the wheel that answered for a commit


class DiffRow(_Row):
    diff: str = ""


class BisectRow(_Row):
    """The part of a bisect's result that the reports read."""

    fixed: bool = False  # it looked for the end of the failure, and not for its start
    culprit: str | None = None
    candidates: Sequence[str] = ()
    summary: Sequence[str] = ()
    first_difference: DiffRow | None = None
    steps: Sequence[StepRow] = ()


class Manifest(_Row, kw_only=True):
    format: int = FORMAT
    written_by: str | None = None
    kernel: str | None = None
    origin: OriginRow = msgspec.field(default_factory=OriginRow)
    config: Mapping[str, str] | None = None
    tuned: Sequence[str] = ()  # the arguments and options that the autotuner passes
    derived: Sequence[str] = ()  # the arguments and options that heuristics compute
    target: str | None = None
    triton: TritonRow = TritonRow()
    machine: Machine = msgspec.field(default_factory=Machine)
    failure: StoredFailure
    failure_rate: Amount = 1.0
    timeout: Amount | None = None
    size: Sizes = msgspec.field(default_factory=Sizes)
    ir_file: str | None = None
    pipeline: Sequence[str] | None = None
    passes: Sequence[PassRow] = ()
    ir_test: IrTestRow | None = None
    control: str | None = None
    conditions: Sequence[ConditionRow] = ()
    workarounds: Sequence[WorkaroundRow] = ()
    launch: LaunchRow | None = None
    autotune: Sequence[ConfigRow] = ()
    releases: Sequence[ReleaseRow] = ()
    known_releases: Sequence[str] = ()  # that existed when the bundle was written, tried or not
    nightlies: Sequence[NightlyRow] = ()  # oldest first
    side_finds: Sequence[SideFindRow] = ()
    problems: Sequence[Problem] = ()
    caveats: Sequence[str] = ()
    summary: Sequence[str] = ()  # what was measured, in sentences
    programs: Mapping[str, str] | None = None  # that the failure needs in place of Triton's own, by variable
    probes: int | None = None
    rounds: int | None = None  # the longest chain of probes in the source reduction
    seconds: float | None = None
    seconds_to_script: float | None = None
    seconds_to_workaround: float | None = None
    seconds_by_stage: Mapping[str, float] | None = None
    seconds_in_rounds: float | None = None
    seconds_explaining: float | None = None
    complete: bool | None = None
    explained: bool | None = None
    verified: bool | None = None
    holds_original: bool = False
    anonymized: bool = False
    # Under this, the machine that wrote the bundle keeps the original.
    original_key: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")] | None = None
    bisect: BisectRow | None = None

    @property
    def is_of_a_nightly(self) -> bool:
        """Return whether the failure was found with a nightly of main, whose number says little of its age."""
        return any(row.version == self.triton.version for row in self.nightlies)
