"""What a bisect found, as data. report/bisect.py has the words.

A *point* is a release, by its version, or a commit, by its full hash.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.codec import Json, encode
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import StepRow
from triton_repro.model.words import Words


class Purpose(str, enum.Enum):
    """Why a point was tested."""

    END = "end"  # to find where the search can start
    SEARCH = "search"
    CONFIRM = "confirm"
    ORIGINAL = "original"  # to confirm the result with the original kernel


@dataclass(frozen=True)
class Step:
    """One test of one point."""

    name: str  # the point
    verdict: Verdict
    detail: str
    purpose: Purpose
    log: str | None = None  # of a build that failed; it is a path, so it is never stored in a bundle
    of_original: bool = False  # whether the detail may quote the original kernel
    wheel: str | None = None  # the version of the wheel that answered for a commit

    def to_json(self) -> Json:
        row: Json = encode(StepRow(self.name, self.verdict, self.detail, self.purpose.value, self.wheel))
        return row


@dataclass(frozen=True)
class Difference:
    """The first pass whose output differs between two compilers."""

    stage: str
    pass_name: str | None
    diff: str

    def to_json(self) -> dict[str, str | None]:
        return {"stage": self.stage, "pass": self.pass_name, "diff": self.diff}


@dataclass(frozen=True)
class LlvmMove:
    file: str
    before: str
    after: str


@dataclass(frozen=True)
class CommitFacts:
    hash: str
    subject: str
    date: str
    pull_request: int | None
    url: str | None
    first_release: str | None
    released_as: str | None  # the cherry-pick or reland, where that is what the release holds
    llvm: Sequence[LlvmMove]
    release_is_sure: bool = True  # False where a pick or a revert rests on weak evidence


class Sign(enum.Enum):
    """What a commit has to do with a failure. The strongest come first."""

    TEST = enum.auto()  # its new lit test fails alike on the failing Triton
    FUNCTION = enum.auto()  # it touches a function of the stack
    MESSAGE = enum.auto()  # a line that it changes has words of the error
    OPERATION = enum.auto()  # such a line names the operation that the error is about
    FRAME_FILE = enum.auto()
    LLVM = enum.auto()  # it changes a pin, and LLVM's code generator fails
    PASS_FILE = enum.auto()
    PASS_IN_SUBJECT = enum.auto()
    PASS_FOLDER = enum.auto()


@dataclass(frozen=True)
class Clue:
    """One thing that was seen. It names only Triton's files and functions, and never quotes the error."""

    sign: Sign
    path: str = ""
    function: str = ""
    depth: int = 0  # of a file among those of the stack; the innermost has 1


@dataclass(frozen=True)
class RankedCommit:
    hash: str
    subject: str
    clues: Sequence[Clue]


@dataclass(frozen=True)
class LikelyCommit:
    """A RankedCommit in words. It was not tested, so it may not be the culprit."""

    hash: str
    subject: str
    why: str


@dataclass(frozen=True)
class BisectResult:
    over: str  # releases or commits
    fixed: bool
    old: str
    new: str
    culprit: str | None  # the first with the new outcome
    candidates: Sequence[str]  # the culprit, or all that may be it, oldest first
    parent: str | None  # the last with the old outcome
    confirmed: bool
    confirmed_with_original: bool | None  # None where there is no original kernel, or it could not be tested
    confidence: float | None  # for a flaky failure
    edges: dict[str, str | None] | None  # where another failure lies between the two outcomes
    commit: CommitFacts | None
    first_difference: Difference | None
    steps: Sequence[Step]
    probes: int
    builds: int  # in this run; a commit that reuses a library is no build
    rounds: int  # how many times the search waited for answers
    summary: Sequence[str] = ()
    saved_in: Path | None = None
    downloads: int = 0  # the Tritons that this run fetched
    url: str | None = None  # of the page that lists a range of commits
    likely: Sequence[LikelyCommit] = ()  # of a range of commits, the likeliest first

    @property
    def is_over_commits(self) -> bool:
        return self.over == "commits"

    def to_json(self) -> Json:
        data: Json = encode({name: value for name, value in vars(self).items() if name != "saved_in"})
        difference = self.first_difference.to_json() if self.first_difference else None
        return {**data, "first_difference": difference, "steps": [step.to_json() for step in self.steps]}


@dataclass(frozen=True)
class MayBeOlder:
    """No point from `first` on has the old outcome."""

    first: str


@dataclass(frozen=True)
class MayBeLater:
    """No point up to `last` has the new outcome."""

    last: str


@dataclass(frozen=True)
class ParentBeforeRange:
    """A parent that is older than the range already has the new outcome."""

    parent: str
    child: str


class AfterTheTurn(enum.Enum):
    """How the search went on from a BranchTurn."""

    FROM_THE_COPY = enum.auto()  # the newer end's branch has the same change
    NO_FIX = enum.auto()  # the newer end's branch was never seen to fail
    FURTHER_BACK = enum.auto()
    NO_GOOD_START = enum.auto()  # the failure is as old as all that was tried


@dataclass(frozen=True)
class BranchTurn:
    """The older end owes its outcome to a commit of its own branch."""

    base: str  # where the ends part
    commit: str | None  # None where it could not be named
    subject: str | None
    then: AfterTheTurn
    copy: str | None = None  # of `commit`, on the newer end's branch


@dataclass(frozen=True)
class FullBuilds:
    """Lean builds were given up, because of one end or of one wheel."""

    end: str  # as the user named it
    disputed: str | None = None  # the commit, if the cause is that its lean build disagrees with its wheel


@dataclass(frozen=True)
class RestsOnLeanBuilds:
    """A lean build without the crash decided the culprit. Such a crash may need the optimiser to show."""


@dataclass(frozen=True)
class OriginalOverrules:
    """The original kernel disagreed with the reduced one, and was bisected in its place."""

    reduced_culprit: str
    is_a_window: bool = False  # if so, `reduced_culprit` is its last commit


@dataclass(frozen=True)
class OriginalNotBisected:
    """The original kernel disagreed with the reduced one, and cannot be bisected in this range."""

    reduced_culprit: str
    reason: str  # it never quotes the kernel
    step: Step | None = None  # the test of the end that is in the way
    is_a_window: bool = False


@dataclass(frozen=True)
class OriginalUnclear:
    """The original kernel gave no clear answer at the culprit or at a parent."""

    step: Step


@dataclass(frozen=True)
class BecameAMessage:
    """The fix does not compile the kernel: it refuses it with an error message."""

    culprit: str


@dataclass(frozen=True)
class WheelTried:
    """The history does not show whether a release holds the culprit, so its wheel was tested."""

    tag: str
    version: str
    verdict: Verdict


@dataclass(frozen=True)
class LeftUntested:
    """So many candidates lie between others that cannot be tested."""

    count: int


@dataclass(frozen=True)
class BuildsStopped:
    """The machine stopped the builds of so many candidates."""

    count: int


@dataclass(frozen=True)
class Untested:
    """The range rests on a commit that has no wheel, and that was not built."""

    point: str
    is_old: bool  # whether it is taken to have the old outcome


@dataclass(frozen=True)
class ReleaseWithoutTag:
    """The clone has no tag for a release, so a commit of its branch stands for it."""

    release: str  # as the user named it
    commit: str
    has_its_files: bool  # whether the wheel has that commit's Python files; if not, it is the branch's last


@dataclass(frozen=True)
class WheelsAnswered:
    """So many commits were tested with upstream's wheels."""

    count: int
    before: str | None  # the version of the wheel before the candidates, if that answer is a wheel's
    last: str | None  # and of the last candidate's


@dataclass(frozen=True)
class WheelDisagrees:
    """The wheel and the build of one commit gave opposite answers."""

    point: str
    version: str
    of_wheel: Verdict


@dataclass(frozen=True)
class NotNarrowedByBuilds:
    """Builds failed, or did not behave as the wheels do. The result is the window that wheels gave."""


@dataclass(frozen=True)
class BuildsLeft:
    """The search has stopped before its first build, and needs about so many."""

    count: int


@dataclass(frozen=True)
class LitTestsRun:
    """The candidates' new lit tests for the failing pass were tried on a failing point."""

    point: str
    found: int
    tried: int
    most_tests: int  # the budget
    most_seconds: int


@dataclass(frozen=True)
class ContentsMissing:
    """The clone lacks files that the ranking wanted to read."""


WheelNote = Untested | ReleaseWithoutTag | WheelsAnswered | WheelDisagrees | NotNarrowedByBuilds | BuildsLeft
RankingNote = LitTestsRun | ContentsMissing
RangeNote = BecameAMessage | MayBeOlder | MayBeLater | ParentBeforeRange | BranchTurn
OriginalNote = OriginalOverrules | OriginalNotBisected | OriginalUnclear
TestingNote = FullBuilds | RestsOnLeanBuilds | WheelTried | LeftUntested | BuildsStopped
Note = RangeNote | OriginalNote | TestingNote | WheelNote | RankingNote


@dataclass(frozen=True)
class Bisected:
    """A result that has no summary yet, with all that its summary is made from."""

    result: BisectResult
    notes: Sequence[Note]
    words: Words  # of the problem that was looked for
    rate: float  # the share of runs that fail
    tries: int  # how often a good point had to pass
    on_original: bool  # whether the original kernel was bisected in place of the reduced one
    ranked: Sequence[RankedCommit] = ()
