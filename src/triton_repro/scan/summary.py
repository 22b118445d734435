"""What a scan found. As JSON, this is scan.json."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from triton_repro import __version__
from triton_repro.model.codec import Json, encode
from triton_repro.model.failure import StoredFailure


@dataclass
class Seen:
    kernel: str  # empty for tests that fail outside a compile
    target: str
    triton: str
    tests: list[str]  # without the name of any, the compile was asked for outside a test
    compiles: list[str] = field(default_factory=list)  # the types, constants and options of each
    messages: list[str] = field(default_factory=list)  # the distinct ones
    new_tests: list[str] = field(default_factory=list)  # which, or whose compile, have no problem with the first Triton
    place: str | None = None  # file:line, where the error names one
    module: str | None = None
    old: bool = False  # the first Triton has a problem wherever this row has one
    old_tests: list[str] = field(default_factory=list)  # of which that is true


@dataclass
class Problem:
    failure: StoredFailure
    category: str  # crash, unsupported, error, limit, condition, test or run
    new: bool  # it hits a test or a compile that has no problem with the first Triton
    seen: list[Seen]
    bundle: str | None = None  # within the output folder
    no_bundle: str | None = None  # why --shrink made none
    may_be_new: bool = False  # the first Triton gave no answer for its compiles

    @property
    def tests(self) -> list[str]:
        return list({test: None for seen in self.seen for test in seen.tests})

    @property
    def kernels(self) -> list[str]:
        return list({seen.kernel: None for seen in self.seen if seen.kernel})


@dataclass(slots=True)
class Change:
    kernel: str
    target: str
    triton: str
    measure: str
    before: float
    after: float
    compile: str  # its types, constants and options


@dataclass(slots=True)
class Gap:
    kind: str  # skipped, died, not-run, command or not-tried
    name: str  # of a test or, for not-tried, of a compile
    target: str
    triton: str
    reason: str
    new: bool = False  # the first Triton has no such gap, or gets further


@dataclass
class Excused:
    """Failures that are no problem."""

    kernel: str
    target: str
    triton: str
    why: str
    message: str  # the first one's
    compiles: int
    tests: list[str] = field(default_factory=list)


@dataclass
class Cell:
    """A kernel's compiles for one target and one Triton."""

    kernel: str
    target: str
    triton: str
    compiles: int = 0
    failing: int = 0
    not_tried: int = 0
    problems: list[int] = field(default_factory=list)  # by their numbers, from 1
    excused: int = 0  # they fail too, and that does not count
    module: str | None = None  # with the function or class around the kernel


@dataclass
class Run:
    target: str
    triton: str
    recorded_with: str  # the Triton with which the command ran
    compiles: int
    tests: Sequence[str]


@dataclass
class Scan:
    targets: list[str]
    tritons: list[str]
    runs: list[Run]
    problems: list[Problem]
    changes: list[Change]
    gaps: list[Gap]
    excused: list[Excused]
    matrix: list[Cell]
    compiled: int  # how many of the compiles were made now, and not taken from the cache
    only_new: bool = False
    checksums: dict[str, str] = field(default_factory=dict)  # of the bundles that scans wrote to the folder

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def compiles(self) -> int:
        return sum(run.compiles for run in self.runs)

    def counts(self, problem: Problem) -> bool:
        return problem.new or problem.may_be_new or not self.only_new

    def stops_the_upgrade(self, gap: Gap) -> bool:
        """Say whether a gap fails the scan. Nearly every suite has old gaps, so a CI job lets 125 pass."""
        return self.only_new and gap.new

    @property
    def exit_code(self) -> int:
        if any(map(self.counts, self.problems)) or any(map(self.stops_the_upgrade, self.gaps)):
            return 1
        return 0 if self.complete else 125

    def to_json(self) -> Json:
        head = {"written_by": f"triton-repro {__version__}", "complete": self.complete, "compiles": self.compiles}
        runs = [{**vars(run), "tests": len(run.tests)} for run in self.runs]
        return {**head, **{name: encode(runs if name == "runs" else value) for name, value in vars(self).items()}}
