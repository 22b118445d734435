"""What a scan found. As JSON, this is scan.json, so the names of the fields are promised to users."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from triton_repro import __version__
from triton_repro.model.codec import Json, encode
from triton_repro.model.errors import Inconclusive
from triton_repro.model.failure import StoredFailure

COMMAND = "the command"  # in place of a test's name, for a gap or a problem of the whole command

Category = Literal["crash", "unsupported", "error", "limit", "condition", "test", "run"]
GapKind = Literal["skipped", "died", "unwritten", "fewer", "not-run", "command", "not-tried", "stopped"]


class WhyNotCounted(str, enum.Enum):
    """Why a failed compile is no problem. The values are what the reports and scan.json say."""

    NEVER_LAUNCHED = "it is compiled and never launched"
    PASSED_OVER = "the autotuner skips this config"
    XFAIL = "the test is marked as expected to fail"
    EXPECTED = "the test expects this error"
    CAUGHT = "the program catches this error"


def distinct(names: Iterable[str]) -> list[str]:
    """Return each name once, in the order in which they first come."""
    return list(dict.fromkeys(names))


class AffectedCase(NamedTuple):
    """A test that has a problem. What happens outside any test goes by the name of its kernel."""

    name: str
    is_old: bool
    is_accepted: bool


@dataclass(frozen=True)
class Seen:
    """Where a problem shows: in one kernel, for one target and Triton."""

    kernel: str  # empty for tests that fail outside a compile
    target: str
    triton: str
    tests: list[str]  # empty if the compile was asked for outside any test
    compiles: list[str] = field(default_factory=list)  # the types, constants and options of each
    messages: list[str] = field(default_factory=list)  # the distinct ones
    new_tests: list[str] = field(default_factory=list)  # the test or its compile has no problem with the first Triton
    place: str | None = None  # file:line, where the error names one
    module: str | None = None
    old: bool = False  # the first Triton has a problem wherever this row has one
    old_tests: list[str] = field(default_factory=list)  # the tests of which that is true
    accepted: bool = False  # the file of --accept has all of this row
    accepted_tests: list[str] = field(default_factory=list)

    @property
    def cases(self) -> list[AffectedCase]:
        old = set(self.old_tests)
        accepted = set(self.accepted_tests)
        cases = [AffectedCase(test, test in old, test in accepted) for test in self.tests]
        is_new_outside_any_test = old.issuperset(self.tests) and not self.old
        if not cases or is_new_outside_any_test:
            cases.append(AffectedCase(self.kernel, self.old, self.accepted))
        return cases


@dataclass(frozen=True)
class Problem:
    """One bug, in all the kernels, targets and Tritons that have it."""

    failure: StoredFailure
    category: Category
    new: bool  # it hits a test or a compile that has no problem with the first Triton
    seen: list[Seen]
    bundle: str | None = None  # its path within the output folder
    no_bundle: str | None = None  # why --shrink made none
    may_be_new: bool = False  # the first Triton gave no answer for its compiles
    accepted: bool = False  # the file of --accept has it in all these places

    @property
    def tests(self) -> list[str]:
        return distinct(test for seen in self.seen for test in seen.tests)

    @property
    def kernels(self) -> list[str]:
        return distinct(seen.kernel for seen in self.seen if seen.kernel)

    @property
    def is_old(self) -> bool:
        return not self.new and not self.may_be_new


@dataclass(frozen=True, slots=True)
class Change:
    """A measure of one compile differs from the first Triton's."""

    kernel: str
    target: str
    triton: str
    measure: str
    before: float
    after: float
    compile: str  # its types, constants and options


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that the scan could not see, and that may hide a problem."""

    kind: GapKind
    name: str  # of a test or, for not-tried, also of a compile or a check
    target: str
    triton: str
    reason: str
    new: bool = False  # the first Triton has no such gap, or gets further
    accepted: bool = False  # the file of --accept has it too
    file: str | None = None  # of the program's own code: where it happened, or else where the test is
    line: int | None = None
    traceback: str = ""
    tests: Sequence[str] = ()  # for a gap that is not named by a test: those that it concerns

    @property
    def place(self) -> str | None:
        return f"{self.file}:{self.line}" if self.file else None


@dataclass(frozen=True)
class NotCounted:
    """Compiles of one kernel that fail, and are no problem."""

    kernel: str
    target: str
    triton: str
    why: WhyNotCounted
    message: str  # the first one's
    compiles: int
    tests: list[str]


@dataclass(frozen=True)
class Cell:
    """A kernel's compiles for one target and one Triton."""

    kernel: str
    target: str
    triton: str
    compiles: int
    failing: int
    not_tried: int
    problems: list[int]  # by their numbers, from 1
    excused: int  # how many more fail, and do not count
    module: str | None  # with the function or class around the kernel


@dataclass(frozen=True)
class Run:
    """One target with one Triton."""

    target: str
    triton: str
    recorded_with: str  # the Triton with which the command ran
    compiles: int
    tests: Sequence[str]
    tests_with_no_compile: Sequence[str] = ()


@dataclass(frozen=True)
class Coverage:
    """What the scan has reached, for any target with any Triton."""

    tests: Mapping[str, list[str]] = field(default_factory=dict)  # by each test that ran: the names of its kernels
    kernels_never_compiled: Sequence[str] = ()


@dataclass(frozen=True)
class TrimmedTuner:
    """An autotuner that has more configs than --max-configs."""

    kernel: str
    module: str | None
    configs: int


@dataclass(frozen=True)
class Scan:
    targets: list[str]
    tritons: list[str]
    runs: list[Run]
    problems: list[Problem]
    changes: list[Change]
    gaps: list[Gap]
    excused: list[NotCounted]
    matrix: list[Cell]
    compiled: int  # how many of the compiles were made now, and not taken from the cache
    only_new: bool = False
    checksums: Mapping[str, str] = field(default_factory=dict)  # of the bundles that scans wrote to the folder
    coverage: Coverage = field(default_factory=Coverage)
    accept: str | None = None  # the file of --accept
    max_configs: int | None = None
    trimmed: Sequence[TrimmedTuner] = ()

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def tests(self) -> list[str]:
        """Return the tests that ran. The coverage also names the command or a file, for kernels outside any test."""
        collected = {test for run in self.runs for test in run.tests}
        return [name for name, kernels in self.coverage.tests.items() if name in collected or not kernels]

    @property
    def idle_tests(self) -> list[str]:
        """Return the tests that compiled nothing, and have no gap that says why."""
        with_a_gap = {gap.name for gap in self.gaps}
        return [test for test, kernels in self.coverage.tests.items() if not kernels and test not in with_a_gap]

    @property
    def is_stopped(self) -> bool:
        return any(gap.kind == "stopped" for gap in self.gaps)

    @property
    def compiles(self) -> int:
        return sum(run.compiles for run in self.runs)

    def counts(self, problem: Problem) -> bool:
        """Return whether a problem fails the scan."""
        cases = (case for seen in problem.seen for case in seen.cases)
        return any(not case.is_accepted and not (self.only_new and case.is_old) for case in cases)

    def stops_the_upgrade(self, gap: Gap) -> bool:
        """Return whether a gap fails the scan as a problem does."""
        return self.only_new and gap.new and not gap.accepted

    @property
    def exit_code(self) -> int:
        if any(map(self.counts, self.problems)) or any(map(self.stops_the_upgrade, self.gaps)):
            return 1
        return 0 if all(gap.accepted for gap in self.gaps) else Inconclusive.exit_code

    def to_json(self) -> Json:
        return {
            "written_by": f"triton-repro {__version__}",
            "complete": self.complete,
            "compiles": self.compiles,
            **encode(self),
            "runs": [
                {**vars(run), "tests": len(run.tests), "tests_with_no_compile": len(run.tests_with_no_compile)}
                for run in self.runs
            ],
        }
