"""One confirmed problem, with all that it takes to ask about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from triton_repro import __version__
from triton_repro.model.case import Case
from triton_repro.model.description import describe_run
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import KindInfo, kind_of, min_hang_seconds, words_for
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.hang import search_wait
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH, VARY, Policy, tries_for
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner

_STEADY_AFTER = 8


@dataclass(frozen=True)
class Job:
    """A stage that learns something returns a changed copy."""

    finding: Finding
    goal: Goal
    runner: Runner
    context: Context
    contrast: Runner | None = None  # for a property: a Triton under which the kernel lacks it
    replayed: Mapping[Case, Outcome] = field(default_factory=dict)  # with their types, when the problem was confirmed
    on_releases: dict[Version, dict[Case, Outcome]] = field(default_factory=dict)  # so that no stage asks again
    # Controls and workarounds ask for the same whole compiles of the original, which are the dearest of all.
    _whole_compiles: dict[object, dict[Case, Answer]] = field(default_factory=dict)

    @property
    def kind(self) -> KindInfo:
        return kind_of(self.finding.failure)

    @property
    def tries(self) -> int:
        return tries_for(self.finding.rate)

    @property
    def min_hang_seconds(self) -> float:
        """Return how many seconds `repro.py` must run to count as a hang, or 0 if this is not a hang."""
        return min_hang_seconds(self.finding.failure, self.finding.timeout)

    @property
    def seconds_to_fail(self) -> float:
        """Return the CPU time that the original took when the problem was confirmed."""
        return max((outcome.facts.cpu_seconds for outcome in self.replayed.values()), default=0.0)

    def wait(self, patience: float) -> float:
        """Return the seconds that a search of this patience gives one run."""
        return search_wait(self.finding.failure, self.finding.timeout, patience)

    def oracle(self, policy: Policy, patience: float | None = None, runner: Runner | None = None) -> Oracle:
        """Make an oracle for this problem. Without `patience`, a run gets the whole timeout."""
        runner = runner or self.runner
        known = self._whole_compiles.setdefault((runner, self.goal, self.tries), {}) if policy is FINISH else None
        wait = self.wait(patience) if patience else None
        return Oracle(runner, self.goal, policy.using(tries=self.tries, wait=wait), known)

    def with_finding(self, finding: Finding) -> Job:
        """Take another form of the same problem, such as its renamed kernel."""
        if finding.failure is self.finding.failure:
            return replace(self, finding=finding)
        return replace(self, finding=finding, goal=replace(self.goal, failure=finding.failure))

    def with_remarks(self, *, notes: Sequence[str] = (), caveats: Sequence[str] = ()) -> Job:
        """Add notes for the user, and caveats that a reader of the bundle must know too."""
        old = self.finding.suspect
        suspect = replace(old, notes=[*old.notes, *notes], caveats=[*old.caveats, *caveats])
        return self.with_finding(replace(self.finding, suspect=suspect))

    def with_measured_rate(self, case: Case) -> Job:
        """Find out whether the failure is flaky after all. Capture takes few samples, as the original is slow."""
        if self.finding.rate < 1:
            return self
        rate = self.oracle(VARY).failure_rate(case, _STEADY_AFTER)
        if rate == 1:
            return self
        self.context.listener.say(f"It is flaky: about {rate:.0%} of compiles fail.")
        return self.with_finding(replace(self.finding, rate=rate))

    def script(self, case: Case) -> str:
        """Write `repro.py` as it ships."""
        finding = self.finding
        run = describe_run(case, finding.triton.stored)
        how_often = f" about {finding.rate:.0%} of the time" if finding.rate < 1 else ""
        heading = (
            f"Fails {run.where}{how_often}; needs {run.needs}.\n\n"
            f"{words_for(finding.failure).common_headline}\n"
            f"Written by triton-repro {__version__}."
        )
        return self.runner.script_with_heading(case, heading, self.goal.script_check(case).ending)
