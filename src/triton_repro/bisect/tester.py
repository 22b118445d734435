"""Puts one question to the points of a history. It keeps their verdicts, and tells the user of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.bisect.history import History
from triton_repro.bisect.saved import SavedOutcomes
from triton_repro.bisect.trial import Trial, TrialResult
from triton_repro.model.bisect import Purpose, Step
from triton_repro.model.evidence import evidence_text
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Evidence
from triton_repro.oracle.survey import Question
from triton_repro.toolchains.build_errors import BuildError
from triton_repro.toolchains.sources import Release

_CONFIRMING_TRIES = 5  # a failure that was taken for steady may not be, and compiles are cheap beside builds
_REMARKS = {Purpose.CONFIRM: " (confirming)", Purpose.ORIGINAL: " (the original kernel)"}


@dataclass
class Logbook:
    """What a whole bisect has done. It goes on when the search starts again with another question."""

    steps: list[Step] = field(default_factory=list)
    stopped_builds: set[str] = field(default_factory=set)  # the points whose last build the machine ended
    build_seconds: list[float] = field(default_factory=list)  # of each build that worked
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
        self.build_errors: dict[str, BuildError] = {}
        self._machines = history.machines
        self._saved = None
        recipe_key = history.recipe_key
        if recipe_key and not question.repeats_its_own_runs:  # what a test reads may change between runs
            self._saved = SavedOutcomes(question, recipe_key)

    def ask(self, points: Sequence[str], purpose: Purpose) -> None:
        """Test the points that have no verdict yet."""
        self.recall(points, purpose)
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

    def test(self, points: Sequence[str], purpose: Purpose) -> dict[str, TrialResult]:
        """Test the points, also those that have a verdict."""
        homes = self.history.cached_on(points)
        trials = [self._trial(point, purpose) for point in points]
        self._machines.listener.working("Testing " + ", ".join(map(self.history.label, points)))
        results = {}
        for index, result in self._machines.run(trials, [homes.get(point) for point in points]):
            point = points[index]
            evidence = result.evidence[0]
            results[point] = result
            self._count(point, result)
            self._save(point, result, purpose)
            self._record(point, evidence, purpose, result.build_error)
            if purpose is Purpose.CONFIRM and evidence.of_original:
                self._record(point, replace(evidence, answer=evidence.of_original), Purpose.ORIGINAL)
        return results

    def test_wheel(self, version: str) -> Verdict:
        """Test a release that is no point of the history."""
        self._machines.listener.working(f"Testing the wheel of {version}")
        [(_, result)] = self._machines.run([Trial(Release(version), [self.question])])
        self.logbook.probes += result.probes
        return result.evidence[0].decisive.verdict

    def last_step(self, point: str) -> Step:
        """Return the step that gave a point its verdict."""
        steps = reversed(self.logbook.steps)
        return next(step for step in steps if step.name == point and step.purpose is not Purpose.ORIGINAL)

    def _trial(self, point: str, purpose: Purpose) -> Trial:
        triton = self.history.triton_at(point)
        if purpose is not Purpose.CONFIRM:
            return Trial(triton, [self.question])
        if self.history.repository is None:  # between releases, every pass prints differently, so none is traced
            return Trial(triton, [self.question], check_original=list(Verdict))
        question = replace(self.question, least_tries=_CONFIRMING_TRIES)
        return Trial(triton, [question], check_original=list(Verdict), trace=True)

    def _count(self, point: str, result: TrialResult) -> None:
        """Add the costs of a trial to the logbook."""
        logbook = self.logbook
        logbook.probes += result.probes
        logbook.stopped_builds.discard(point)
        if build := result.new_build:
            logbook.builds += 1
            if not build.lasting:
                logbook.stopped_builds.add(point)
            elif not build.error:
                logbook.build_seconds.append(build.seconds)
                self.history.note_build(build)

    def _save(self, point: str, result: TrialResult, purpose: Purpose) -> None:
        """Keep an outcome for later runs, if another try would give it too."""
        outcome = result.evidence[0].decisive.outcome
        never_builds = result.build is not None and result.build.error is not None and result.build.lasting
        # An end's failure to build may yet prove to be the machine's.
        is_final = not outcome.unknown or (never_builds and purpose is not Purpose.END)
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
        step = Step(point, verdict, evidence_text(evidence), purpose, error.log if error else None, of_original)
        self.logbook.steps.append(step)
        if purpose is not Purpose.ORIGINAL:
            self.verdicts[point] = verdict
        if error:
            self.build_errors[point] = error
        remark = " (from an earlier run)" if is_recalled else _REMARKS.get(purpose, "")
        self._machines.listener.say(self._progress_line(step, evidence) + remark)
        if error and error.first_error:
            self._machines.listener.say(f"    {error.first_error}")

    def _progress_line(self, step: Step, evidence: Evidence) -> str:
        line = f"  {self.history.label(step.name)}  {step.verdict.value}"
        is_clear = step.verdict in (Verdict.SAME, Verdict.OK)
        if not is_clear or evidence.original_stands_in or self.question.words.success:
            line += f": {step.detail}"
        if step.log:
            line += f"; see {step.log}"
            if self._machines.workers.remote:
                line += " on its worker"
        return line
