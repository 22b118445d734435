"""A Goal is what counts as the problem. To add a kind of problem, derive a class from it, in a file of goals/."""

from __future__ import annotations

import enum
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from triton_repro.model.case import Case, IrCase
from triton_repro.model.failure import Failure, Kind, Verdict, compare_by_name, is_same_by_address
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.manifest import LaunchRow
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.runners.runner import Request, Runner, StopPoint
from triton_repro.runners.workspace import Workspace

_GOAL_TYPES: list[type[Goal]] = []
_KINDS_OF_FORMAT_1 = "signal assertion llvm-error verifier exception ptxas hang frontend device mismatch".split()  # noqa: SIM905


class Stage(enum.Enum):
    """A part of a kernel's reduction; reducer/stages.py has what each does."""

    SOURCE = enum.auto()
    IR = enum.auto()  # beside the kernel, which stays the bundle's case
    REAL_DATA = enum.auto()
    DATA = enum.auto()


@dataclass(frozen=True)
class Conclusion:
    """What goes into the bundle, once the reduction has ended."""

    case: Case
    original: Case
    control: str | None = None
    launch: LaunchRow | None = None
    configs: Mapping[int, Verdict] = field(default_factory=dict)  # by index into the autotuner's list
    files: Mapping[str, str] = field(default_factory=dict)  # more for the bundle, by name
    summary: Sequence[str] = ()  # sentences for the reports


class Goal:
    """One problem. The defaults suit any that shows in a compile, so `kinds`, `title`, `spot` and `ending` will do."""

    kinds: ClassVar[tuple[Kind, ...]] = ()
    stages: ClassVar[tuple[Stage, ...]] = (Stage.SOURCE, Stage.IR)
    # Whether showing the problem costs so little that it can be sampled, tried under controls and verified each step.
    is_quick: ClassVar[bool] = True
    # Whether it depends on how much the kernel does, so that sizes and options stay, and results are stored.
    needs_the_work: ClassVar[bool] = False
    needs_stores: ClassVar[bool] = False
    is_explained_by_variations: ClassVar[bool] = True
    is_a_property: ClassVar[bool] = False  # of a kernel that compiles: two kernels that have it are two problems

    takes_a_vote: ClassVar[bool] = False  # its probe settles noise by itself, so one bad run among many proves nothing

    # What a kernel does that lacks the problem, and one that has it.
    verbs: ClassVar[tuple[str, str]] = ("compiles", "fails in the same way")

    def __init_subclass__(cls) -> None:
        _GOAL_TYPES.insert(0, cls)

    def __init__(self, failure: Failure) -> None:
        self.failure = failure

    # Finding it

    @classmethod
    def owns(cls, failure: Failure) -> bool:
        return failure.kind in cls.kinds

    @classmethod
    def spot(cls, case: Case, outcome: Outcome) -> Failure | None:
        """The problem in a run that ended well, if there is one."""
        return None

    @classmethod
    def investigate(
        cls, suspects: Sequence[Suspect], runner: Runner, workspace: Workspace
    ) -> tuple[Finding, Goal] | None:
        """For suspects whose problem takes more than one run to establish."""
        return None

    def prepare(self, finding: Finding, runner: Runner, workspace: Workspace) -> Finding:
        """Learns what else a reduction needs, once the problem is confirmed."""
        return finding

    @classmethod
    def asked_for(cls, workspace: Workspace) -> Goal | None:
        """For a problem that the settings define. It takes the place of all others. Raises ReproError."""
        return None

    def anchored_at(self, original: Case) -> Goal:
        """For a workaround, which must mend this case's problem, and not merely move what it is measured against."""
        return self

    def own_case(self, workspace: Workspace) -> Case | None:
        """For one that is asked for and needs no INPUT."""
        return None

    def portable(self, case: Case) -> Goal:
        """The same for one case, with nothing that holds on to this machine."""
        return type(self)(self.failure)

    # Asking about it

    @property
    def stop_after(self) -> StopPoint | None:
        """The point past which nothing can be this problem."""
        return None

    def wait(self, timeout: float, scale: float) -> float:
        """The seconds that a search gives one run. `scale` is how patient that search is."""
        return timeout

    def probe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        outcome = runner.run(case, request)
        return replace(outcome, failure=self.spot(case, outcome)) if outcome.passed else outcome

    def is_same(self, seen: Failure) -> bool:
        """Of a failure from the same toolchain, which needs no symbols and leaves no doubt."""
        return is_same_by_address(self.failure, seen)

    def compare(self, seen: Failure) -> Verdict:
        """Of a failure from any toolchain."""
        return compare_by_name(self.failure, seen)

    def judge(self, outcome: Outcome) -> Answer:
        if outcome.failure:
            return Answer(self.compare(outcome.failure), outcome)
        return Answer(Verdict.OK if outcome.passed else Verdict.UNKNOWN, outcome)

    # Reducing it

    @property
    def needs_masks(self) -> bool:
        """What runs or is measured often does."""
        return self.needs_stores

    def starting_case(self, case: Case) -> Case:
        return case

    def try_candidate(self, runner: Runner, case: Case, request: Request) -> Outcome:
        return self.probe(runner, case, request)

    def accepts(self, case: Case) -> bool:
        """For a candidate that shows the problem, once its lines can be traced back."""
        return True

    def is_spread(self, seen: Failure) -> bool:
        """Whether it comes of all that the kernel does, and of no one pass, so that less IR would not show it."""
        return False

    def to_save(self, case: Case) -> Case:
        """Without what lasts only as long as this run."""
        return case

    def from_saved(self, case: Case) -> Case:
        return case

    def conclude(self, chain: Sequence[Case], finding: Finding, workspace: Workspace, complete: bool) -> Conclusion:
        """`chain` leads from the starting case to the best."""
        return Conclusion(chain[-1], chain[0])

    # Verifying it

    def ending(self, case: Case) -> str:
        """Lines for the end of `repro.py` that exit non-zero while the problem is there.

        They can read `metadata`, and `asm`, which has the output of each stage.
        """
        return ""

    def lasts(self, timeout: float) -> float:
        """For a problem that never ends: the seconds for which its script must show that."""
        return 0.0

    def shows_in(self, result: subprocess.CompletedProcess[str]) -> bool:
        """Of `repro.py` in plain Python, where it has failed. The message was tidied, so look for its words."""
        words = re.findall(r"[A-Za-z_]{4,}", self.failure.message.rpartition(": ")[2])
        return all(word in result.stdout + result.stderr for word in words)

    def cross_check(self, case: Case, thorough: bool) -> bool:
        """What is too slow for every candidate."""
        return True

    def bundle_format(self, case: Case) -> int:
        """Format 2 is for what a reader of format 1 would misread, such as a kind that it does not know."""
        return 1 if self.failure.kind in _KINDS_OF_FORMAT_1 and not (isinstance(case, IrCase) and case.by_name) else 2

    # Its words

    @property
    def title(self) -> str:
        return str(self.failure.kind.value).capitalize()

    @property
    def headline(self) -> str:
        """`Segmentation fault (SIGSEGV) in pass tritongpu-pipeline (stage ttgir)`"""
        failure = self.failure
        if failure.stage == "frontend":
            return f"{self.title} in the front end"
        where = f"pass {failure.pass_name} (stage {failure.stage})" if failure.pass_name else f"stage {failure.stage}"
        return f"{self.title} in {where}"

    @property
    def common_headline(self) -> str:
        """What holds of every case that has this problem, for a script that is written before it is run."""
        return self.headline

    @property
    def in_one_line(self) -> str:
        return ": ".join(filter(None, [self.headline, " ".join(self.failure.message.split())]))

    def details(self, timeout: float | None) -> list[str]:
        return self.failure.message.splitlines()

    @property
    def blame(self) -> str | None:
        """Whose fault it is, where that may not be the compiler's."""
        return None

    @property
    def advice(self) -> str | None:
        """The next step, where that is not to file an issue."""
        return None

    @property
    def success(self) -> str | None:
        """What it means not to have the problem, where that is more than a run that ends well."""
        return None

    def success_with(self, runner: type[Runner]) -> str:
        return self.success or runner.success

    def on(self, name: str, present: bool) -> str:
        """`3.6.0 fails`, or `3.5.1 compiles`"""
        if self.success is None:
            return f"{name} {'fails' if present else self.verbs[0]}"
        return f"with {name} {self.headline[0].lower() + self.headline[1:] if present else self.success}"

    def values_to_try(self, name: str, value: object, usual: Sequence[object]) -> Sequence[object]:
        """For a workaround that changes this option or constant, the nearest first."""
        return usual

    @property
    def search_words(self) -> list[str]:
        """For finding other reports of it, where its message does not serve."""
        return []

    @property
    def is_a_find(self) -> bool:
        """Whether it is worth a word when it turns up on the way to another problem."""
        return False


class AnyProblem(Goal):
    """For when it is not yet known what is wrong."""

    def __init__(self, *ignored: Kind) -> None:
        super().__init__(Failure(Kind("any"), "", generic=True))
        self._ignored = ignored

    def probe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        outcome = runner.run(case, request)
        spotted = filter(None, (goal.spot(case, outcome) for goal in _GOAL_TYPES if outcome.passed))
        return replace(outcome, failure=next((it for it in spotted if it.kind not in self._ignored), outcome.failure))

    def is_same(self, seen: Failure) -> bool:
        return True

    def compare(self, seen: Failure) -> Verdict:
        return Verdict.SAME


def goal_types() -> Sequence[type[Goal]]:
    """The latest first, so that one may take over a part of an earlier one's kinds."""
    return _GOAL_TYPES
