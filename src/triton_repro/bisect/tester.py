"""Puts one question to the points of a history. It keeps their verdicts, and tells the user of each."""

from __future__ import annotations

import copy
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.bisect.history import History, Wheel
from triton_repro.bisect.saved import SavedOutcomes
from triton_repro.bisect.trial import Trial, TrialResult
from triton_repro.model.bisect import Purpose, Step
from triton_repro.model.evidence import evidence_text
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Answer, Evidence
from triton_repro.oracle.survey import Question
from triton_repro.toolchains.build_errors import BuildError
from triton_repro.toolchains.sources import Release, TritonRef

_CONFIRMING_TRIES = 5  # a failure that was taken for steady may not be, and compiles are cheap beside builds
_UNCLEAR_BUILDS = 2  # after so many with no answer, and none with one, the fault may not be the commits'
_USELESS_WHEELS = 6  # the same for wheels, which cost less
_CLEAR = (Verdict.SAME, Verdict.OK)
_REMARKS = {Purpose.CONFIRM: " (confirming)", Purpose.ORIGINAL: " (the original kernel)"}


@dataclass
class Logbook:
    """What a whole bisect has done. It goes on when the search starts again with another question."""

    steps: list[Step] = field(default_factory=list)
    stopped_builds: set[str] = field(default_factory=set)  # the points whose last build the machine ended
    build_seconds: list[float] = field(default_factory=list)  # of each that worked, but for a checkout's first
    useless_wheels: set[str] = field(default_factory=set)  # the points whose wheel gave no answer
    downloads_elsewhere: int = 0  # by a cluster's workers
    probes: int = 0
    builds: int = 0
    rounds: int = 0


class Tester:
    def __init__(
        self, history: History, question: Question, logbook: Logbook | None = None, *, on_original: bool = False
    ) -> None:
        self.history = history
        self.question = question
        self.logbook = logbook or Logbook()
        self.on_original = on_original  # whether the original kernel has become the question's case
        self.verdicts: dict[str, Verdict] = {}
        self.answers: dict[str, Answer] = {}  # those that gave the verdicts
        self.build_errors: dict[str, BuildError] = {}
        self.wheels_used: dict[str, str] = {}  # by point, the version of the wheel that gave its verdict
        self._to_build: set[str] = set()  # although they have a wheel
        self._machines = history.machines
        self._saved = None
        recipe_key = history.recipe_key
        if recipe_key and not question.repeats_its_own_runs:  # what a test reads may change between runs
            self._saved = SavedOutcomes(question, recipe_key)

    def copy(self) -> Tester:
        """Return a tester that knows the same, and whose further verdicts leave these as they are."""
        other = copy.copy(self)
        other.verdicts = dict(self.verdicts)
        other.answers = dict(self.answers)
        other.build_errors = dict(self.build_errors)
        other.wheels_used = dict(self.wheels_used)
        other._to_build = set(self._to_build)
        return other

    def wheel_at(self, point: str) -> Wheel | None:
        """Return the wheel with which a commit is tested, or None if it must be built."""
        has_a_builds_verdict = point in self.verdicts and point not in self.wheels_used
        if has_a_builds_verdict or point in self._to_build or point in self.logbook.useless_wheels:
            return None
        return self.history.wheels.get(point)

    def without_a_build(self, points: Sequence[str]) -> list[str]:
        """Return the points that have a wheel. In a range with no wheels, return those that the cache has."""
        if self.history.wheels:
            return [point for point in points if self.wheel_at(point)]
        return list(self.history.cached_on(points))

    @property
    def has_a_build_that_answered(self) -> bool:
        return any(verdict in _CLEAR for point, verdict in self.verdicts.items() if point not in self.wheels_used)

    @property
    def builds_tell_nothing(self) -> bool:
        built = len(self.verdicts) - len(self.wheels_used)
        return built >= _UNCLEAR_BUILDS and not self.has_a_build_that_answered

    @property
    def wheels_tell_nothing(self) -> bool:
        """Tell whether nightlies are not worth another download, as when the index has gone or none imports."""
        a_nightly_answered = any(not isinstance(self.history.wheels[point], Release) for point in self.wheels_used)
        return len(self.logbook.useless_wheels) >= _USELESS_WHEELS and not a_nightly_answered

    def forget_failed_builds(self, but: Container[str] = ()) -> None:
        self.history.forget_failed_builds([point for point in self.build_errors if point not in but])

    def ask_ends(self, points: Sequence[str], *, may_build: bool) -> None:
        """Test points from which a search starts. With no build, some may stay without a verdict."""
        if may_build:
            self.ask(points, Purpose.END)
            self.ask(points, Purpose.END)  # this builds those whose wheel gave no answer
            return
        if not self.history.wheels:
            self.recall(points, Purpose.END)
        self.ask(self.without_a_build([point for point in points if point not in self.verdicts]), Purpose.END)

    def ask_a_build(self, point: str) -> None:
        """Test a build of a commit, in place of the wheel that has answered for it."""
        del self.verdicts[point]
        del self.wheels_used[point]
        self._to_build.add(point)
        self.ask([point], Purpose.SEARCH)

    def ask(self, points: Sequence[str], purpose: Purpose) -> None:
        """Test the points that have no verdict yet. A wheel that gives no answer leaves its commit without one."""
        self.recall([point for point in points if not self.wheel_at(point)], purpose)
        if untested := [point for point in points if point not in self.verdicts]:
            self.logbook.rounds += math.ceil(len(untested) / self._machines.workers.count())
            self.test(untested, purpose)

    def recall(self, points: Iterable[str], purpose: Purpose) -> None:
        """Take up what an earlier run found out about these points, in its order."""
        if self._saved is None:
            return
        wanted = set(points) - self.verdicts.keys()
        for point, outcome, log in self._saved:
            if point in wanted and not (outcome.unknown and self.history.retries_failed_builds):
                error = BuildError.read(outcome.unknown or "", Path(log)) if log else None
                self._record(point, self.question.recalled(outcome), purpose, error, is_recalled=True)

    def test(self, points: Sequence[str], purpose: Purpose, *, trace: bool = True) -> dict[str, TrialResult]:
        """Test the points, also those that have a verdict. With `trace`, a confirming run keeps each pass's output."""
        wheels = {point: wheel for point in points if (wheel := self.wheel_at(point))}
        homes = self.history.cached_on([point for point in points if point not in wheels])
        trials = [
            self._trial(wheels.get(point) or self.history.triton_at(point), purpose, trace=trace) for point in points
        ]
        self._machines.listener.working("Testing " + ", ".join(map(self.history.label, points)))
        results = {}
        for index, result in self._machines.run(trials, [homes.get(point) for point in points]):
            point = points[index]
            evidence = result.evidence[0]
            results[point] = result
            self._count(point, result)
            if point in wheels:
                self.wheels_used[point] = wheels[point].version
            else:
                self._save(point, result, purpose)
            self._record(point, evidence, purpose, result.build_error)
            if purpose is Purpose.CONFIRM and evidence.of_original:
                self._record(point, replace(evidence, answer=evidence.of_original), Purpose.ORIGINAL)
            if point in wheels and self.verdicts[point] is Verdict.UNKNOWN:  # that says nothing of its commit
                self.logbook.useless_wheels.add(point)
                del self.verdicts[point]
                del self.wheels_used[point]
        return results

    def test_wheel(self, version: str) -> Verdict:
        """Test a release that is no point of the history."""
        self._machines.listener.working(f"Testing the wheel of {version}")
        [(_, result)] = self._machines.run([Trial(Release(version), [self.question])])
        self._count(version, result)
        return result.evidence[0].decisive.verdict

    def last_step(self, point: str) -> Step:
        """Return the step that gave a point its verdict."""
        steps = reversed(self.logbook.steps)
        return next(step for step in steps if step.name == point and step.purpose is not Purpose.ORIGINAL)

    def _trial(self, triton: TritonRef, purpose: Purpose, *, trace: bool) -> Trial:
        if purpose is not Purpose.CONFIRM:
            return Trial(triton, [self.question])
        if self.history.repository is None:  # between releases, every pass prints differently, so none is traced
            return Trial(triton, [self.question], check_original=list(Verdict))
        question = replace(self.question, least_tries=_CONFIRMING_TRIES)
        return Trial(triton, [question], check_original=list(Verdict), trace=trace)

    def _count(self, point: str, result: TrialResult) -> None:
        """Add the costs of a trial to the logbook."""
        logbook = self.logbook
        logbook.probes += result.probes
        if result.was_fetched and self._machines.workers.remote:
            logbook.downloads_elsewhere += 1
        logbook.stopped_builds.discard(point)
        if build := result.new_build:
            logbook.builds += 1
            if not build.lasting:
                logbook.stopped_builds.add(point)
            elif not build.error:
                if not build.is_first:
                    logbook.build_seconds.append(build.seconds)
                self.history.note_build(build)

    def _save(self, point: str, result: TrialResult, purpose: Purpose) -> None:
        """Keep an outcome for later runs, if another try would give it too."""
        outcome = result.evidence[0].decisive.outcome
        never_builds = result.build is not None and result.build.error is not None and result.build.lasting
        # Until some build has worked, a failure to build may yet prove to be the machine's.
        is_the_commits_fault = purpose is not Purpose.END and self.has_a_build_that_answered
        is_final = not outcome.unknown or (never_builds and is_the_commits_fault)
        if self._saved and is_final:
            self._saved.add(point, outcome, result.build_error.log if result.build_error else None)

    def _record(
        self,
        point: str,
        evidence: Evidence,
        purpose: Purpose,
        error: BuildError | None = None,
        *,
        is_recalled: bool = False,
    ) -> None:
        """Make a step of what a point answered."""
        verdict = evidence.decisive.verdict
        # A saved outcome does not say whether the original stood in.
        may_stand_in = evidence.original_stands_in or (is_recalled and verdict is Verdict.SAME)
        of_original = not error and (self.on_original or purpose is Purpose.ORIGINAL or may_stand_in)
        log = error.log if error else None
        step = Step(point, verdict, evidence_text(evidence), purpose, log, of_original, self.wheels_used.get(point))
        self.logbook.steps.append(step)
        if purpose is not Purpose.ORIGINAL:
            self.verdicts[point] = verdict
            self.answers[point] = evidence.decisive
        if error:
            self.build_errors[point] = error
        remark = " (from an earlier run)" if is_recalled else _REMARKS.get(purpose, "")
        self._machines.listener.say(self._progress_line(step, evidence) + remark)
        if error and error.first_error:
            self._machines.listener.say(f"    {error.first_error}")

    def _progress_line(self, step: Step, evidence: Evidence) -> str:
        line = f"  {self.history.label(step.name)}  {step.verdict.value}"
        if step.wheel:
            line += f" (wheel {step.wheel})"
        if step.verdict not in _CLEAR or evidence.original_stands_in or self.question.words.success:
            line += f": {step.detail}"
        if step.log:
            line += f"; see {step.log}"
            if self._machines.workers.remote:
                line += " on its worker"
        return line
