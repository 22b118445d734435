"""Drives the pure search with real answers: both ends first, then the middle, then a confirming run."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import humanize

from triton_repro.bisect.result import Step
from triton_repro.bisect.saved import SavedOutcomes
from triton_repro.bisect.search import Graph, Side, rounds_left
from triton_repro.bisect.trial import Trial, TrialResult, run_trials
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.evidence import evidence_text
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Evidence
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.survey import Question
from triton_repro.system.cluster.workers import Workers
from triton_repro.toolchains.build_errors import BuildError
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.sources import TritonRef

_CONFIRMING_TRIES = 5  # a failure that was taken for steady may not be, and compiles are cheap beside builds
# A failure that came and went in a confirming run is taken to show this often, and then this often.
_ASSUMED_RATES = (0.5, 0.15)
_RECALLED = " (from an earlier run)"
_FIND_ENDS = "Choose ends that differ; `repro versions` shows which releases do."


class History(Protocol):
    """Releases or commits. A point is one of them, by its version or its full hash."""

    noun: str

    def graph(self, old: str, new: str) -> Graph: ...

    def label(self, point: str) -> str: ...

    def compiler(self, point: str) -> TritonRef: ...

    def cached_on(self, points: Iterable[str]) -> Mapping[str, str | None]:
        """Those that can be tested at once, each with the worker to ask."""

    def warm(self, points: Iterable[str]) -> set[str]:
        """Those whose build can reuse the objects of the last one."""

    def note_build(self, build: Build) -> None:
        """Hears of each that was made."""

    def open_toolchain(self, point: str) -> AbstractContextManager[Toolchain]:
        """Its Triton, on this machine."""


@dataclass(frozen=True)
class Edge:
    """Where the outcome changes."""

    candidates: Sequence[str]
    culprit: str | None = None
    parent: str | None = None
    confirmation: Mapping[str, TrialResult] = field(default_factory=dict)  # of the culprit and its parents
    notes: Sequence[str] = ()


class UnbuiltEnds(Exception):
    """That usually means that no commit builds, and finding it out would take hours."""

    def __init__(self, errors: Mapping[str, BuildError]) -> None:
        self.errors = errors


class Flaky(Exception):
    """One point gave both answers, so none of the earlier good ones can be trusted."""


@dataclass
class Bisection:
    history: History
    workers: Workers
    listener: Listener
    python: str | None
    question: Question
    fixed: bool  # whether it is the old side that fails
    recipe_key: str | None = None  # for a history whose answers are worth keeping
    retry_failed: bool = False

    verdicts: dict[str, Verdict] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    cut_short: set[str] = field(default_factory=set)  # builds that the machine ended
    build_errors: dict[str, BuildError] = field(default_factory=dict)
    on_original: bool = False  # whether the original kernel has become the question's case
    probes: int = 0
    builds: int = 0
    rounds: int = 0
    _build_seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.look_for(self.question)

    def look_for(self, question: Question) -> None:
        """Starts again. Only the costs and the steps carry over."""
        self.question = question
        self.verdicts.clear()
        self.build_errors.clear()
        is_lasting = not question.repeats_its_own_runs  # what a test reads may change between runs
        self._saved = SavedOutcomes(question, self.recipe_key) if self.recipe_key and is_lasting else None

    def try_harder(self, point: str) -> None:
        """After `point` proved flaky."""
        flaky = f"The failure comes and goes on {self.history.label(point)}"
        if self.question.repeats_its_own_runs:
            raise Inconclusive(f"{flaky}. Take the majority of more runs, with a larger --repeat.")
        rate = next((rate for rate in _ASSUMED_RATES if rate < self.question.rate), None)
        if rate is None:
            raise Inconclusive(f"{flaky}, too rarely to bisect. Find a steadier case.")
        self.look_for(replace(self.question, rate=rate))
        self.listener.say(f"{flaky}. Starting again, with {self.question.tries} tries each.")

    def side(self, point: str) -> Side:
        return self.side_of(self.verdicts[point])

    def side_of(self, verdict: Verdict) -> Side:
        if verdict not in (Verdict.SAME, Verdict.OK):
            return Side.UNKNOWN
        return Side.OLD if (verdict is Verdict.SAME) == self.fixed else Side.NEW

    def check_ends(self, old: str, new: str, names: Mapping[str, str]) -> None:
        """The good end may fail in another way: the search can still find good points inside."""
        bad, good = (old, new) if self.fixed else (new, old)
        self.ask_bad_end(old, new)
        if bad in self.build_errors:
            self.ask([good], "end")  # to tell the commit's fault from the machine's
            self._require_builds(bad, good)
        if self.verdicts[bad] in (Verdict.OTHER, Verdict.UNKNOWN):
            step = self._last_step(bad)
            if step.verdict is Verdict.UNKNOWN:
                raise Inconclusive(f"Cannot tell whether {names[bad]} has the failure: {step.detail}\nMove that end.")
            raise NoFailure(f"{names[bad]} fails in another way: {step.detail}\n{_FIND_ENDS}")
        self.ask([good], "end")
        fails = {point: self.verdicts[point] is Verdict.SAME for point in (bad, good)}
        if self.question.words.success and (fails[good] or not fails[bad]):
            seen = "".join(f"  {names[end]}: {self._last_step(end).detail}\n" for end in (old, new))
            turn = "Leave out --fixed." if self.fixed else "Add --fixed to find what mended it."
            raise NoFailure(
                f"The ends do not differ in that way.\n{seen}{turn if fails[good] and not fails[bad] else _FIND_ENDS}"
            )
        if fails[good] and fails[bad]:
            raise NoFailure(f"{names[old]} and {names[new]} both have the failure.\n{_FIND_ENDS}")
        if fails[good]:
            advice = "Leave out --fixed to find what broke it." if self.fixed else "Add --fixed to find the fix."
            raise NoFailure(f"{names[good]} has the failure and {names[bad]} compiles, the other way round. {advice}")
        if not fails[bad]:
            both = self.verdicts[good] is Verdict.OK
            subject = f"{names[old]} and {names[new]} both compile" if both else f"{names[bad]} compiles"
            raise NoFailure(f"{subject} the case.\n{_FIND_ENDS}")
        self._require_builds(good)

    def ask_bad_end(self, old: str, new: str) -> str:
        """And the good one, if there is a worker to spare."""
        bad, good = (old, new) if self.fixed else (new, old)
        self.ask([bad, good] if self.workers.count() > 1 else [bad], "end")
        return bad

    def find(self, old: str, new: str) -> Edge:
        """Both ends have verdicts, and neither is on the wrong side."""
        label = self.history.label
        graph = self.history.graph(old, new)
        self._recall(graph.parents, "search")
        while True:
            suspects = self._narrow(graph)
            parents = graph.parents[suspects[0]]
            if Side.OLD not in (self.side(point) for point in [old, *graph.parents] if point in self.verdicts):
                note = f"Nothing from {label(old)} on shows the old outcome, so the change may be older still."
                return Edge([old, *suspects], notes=[note])
            if self.side(suspects[-1]) is not Side.NEW:
                note = f"Nothing up to {label(new)} shows the new outcome, so the change may be later still."
                return Edge(suspects, parent=parents[0], notes=[note])
            if len(suspects) > 1:
                return Edge(suspects, parent=next(iter(parents), None))
            confirmation = self._confirm([suspects[0], *parents])
            if self.side(suspects[0]) is Side.UNKNOWN and suspects[0] != new:
                continue
            earlier = [parent for parent in parents if self.side(parent) is Side.NEW]
            if not earlier:
                parent = min(parents, key=lambda parent: self.side(parent) is not Side.OLD, default=None)
                return Edge(suspects, suspects[0], parent, confirmation)
            if not any(parent in graph.parents for parent in earlier):
                note = f"{label(earlier[0])}, a parent of {label(suspects[0])}, is older than the range and already "
                return Edge([earlier[0], *suspects], notes=[f"{note}has the new outcome. Give an older first end."])

    def ask(self, points: Sequence[str], purpose: str) -> None:
        """Tests those that have no verdict yet."""
        self._recall(points, purpose)
        if untested := [point for point in points if point not in self.verdicts]:
            self.rounds += -(-len(untested) // self.workers.count())
            self._run(untested, purpose)

    def _narrow(self, graph: Graph) -> list[str]:
        tried_twice: set[str] = set()
        while True:
            answers = {point: self.side(point) for point in self.verdicts}
            suspects = graph.suspects(answers)
            cheap, warm = self.history.cached_on(suspects), self.history.warm(suspects)
            points = graph.choose(answers, self.workers.count(), cheap, warm)
            if not points:  # a build that was killed must not widen the answer, if a second try can help it
                points = sorted(self.cut_short.intersection(suspects[:-1]) - tried_twice)
                tried_twice.update(points)
                for point in points:
                    del self.verdicts[point]
            if not points:
                return suspects
            self._tell_progress(len(suspects))
            self.ask(points, "search")

    def _confirm(self, points: Sequence[str]) -> dict[str, TrialResult]:
        before = {point: self.side(point) for point in points if point in self.verdicts}
        results = self._run(points, "confirm")
        for point, side in before.items():
            if {side, self.side(point)} == {Side.OLD, Side.NEW}:
                raise Flaky(point)
        return results

    def _require_builds(self, *ends: str) -> None:
        if errors := {end: self.build_errors[end] for end in ends if end in self.build_errors}:
            raise UnbuiltEnds(errors)

    def _recall(self, points: Iterable[str], purpose: str) -> None:
        """Takes up what an earlier run found out, in its order."""
        asked = set(points) - self.verdicts.keys()
        for point, outcome, log in self._saved or ():
            if point in asked and not (outcome.unknown and self.retry_failed):
                error = BuildError.read(outcome.unknown or "", Path(log)) if log else None
                self._note(point, self.question.recalled(outcome), purpose, _RECALLED, error)

    def _last_step(self, point: str) -> Step:
        return next(step for step in reversed(self.steps) if step.name == point and step.purpose != "original")

    def _tell_progress(self, suspects: int) -> None:
        rounds = rounds_left(suspects, self.workers.count())
        text = f"{suspects:,} {self.history.noun}s left: about {rounds} step{'s' * (rounds != 1)}"
        if self._build_seconds:  # the first build starts from nothing, and the later ones do not
            text += (
                f", {humanize.naturaldelta(rounds * statistics.median(self._build_seconds[1:] or self._build_seconds))}"
            )
        self.listener.say(text)

    def _run(self, points: Sequence[str], purpose: str) -> dict[str, TrialResult]:
        homes, confirming = self.history.cached_on(points), purpose == "confirm"
        trials = [Trial(self.history.compiler(point), self.python, [self.question]) for point in points]
        if confirming:
            trials = [*map(_closer, trials)]
        self.listener.working("Testing " + ", ".join(map(self.history.label, points)))
        results = {}
        for index, result in run_trials(trials, self.workers, [homes.get(point) for point in points]):
            point, evidence = points[index], result.evidence[0]
            results[point], outcome = result, evidence.decisive.outcome
            self._count(point, result)
            unbuildable = result.build is not None and result.build.error is not None and result.build.lasting
            # An end's failure may yet prove to be the machine's.
            if self._saved and ((unbuildable and purpose != "end") or not outcome.unknown):
                self._saved.add(point, outcome, result.build_error.log if result.build_error else None)
            self._note(point, evidence, purpose, " (confirming)" * confirming, result.build_error)
            if confirming and (original := evidence.of_original):
                self._note(point, replace(evidence, answer=original), "original", " (the original kernel)")
        return results

    def _count(self, point: str, result: TrialResult) -> None:
        self.probes += result.probes
        self.cut_short.discard(point)
        if (build := result.build) and result.built_now and not build.reused:
            self.builds += 1
            if not build.lasting:
                self.cut_short.add(point)
            elif not build.error:
                self._build_seconds.append(build.seconds)
                self.history.note_build(build)

    def _note(self, point: str, evidence: Evidence, purpose: str, remark: str, error: BuildError | None = None) -> None:
        verdict, log = evidence.decisive.verdict, error.log if error else None
        # A saved outcome does not say whether the original stood in.
        stood_in = evidence.original_stands_in or (remark == _RECALLED and verdict is Verdict.SAME)
        of_original = not error and (self.on_original or purpose == "original" or stood_in)
        step = Step(point, verdict, evidence_text(evidence), purpose, log, of_original)
        self.steps.append(step)
        if purpose != "original":
            self.verdicts[point] = step.verdict
        if error:
            self.build_errors[point] = error
        is_plain = step.verdict in (Verdict.SAME, Verdict.OK) and not evidence.original_stands_in
        is_plain &= self.question.words.success is None
        where = f"; see {log}" + " on its worker" * self.workers.remote if log else ""
        reason = "" if is_plain else f": {step.detail}"
        self.listener.say(f"  {self.history.label(point)}  {step.verdict.value}{reason}{where}{remark}")
        if error and error.first_error:
            self.listener.say(f"    {error.first_error}")


def _closer(trial: Trial) -> Trial:
    """With the original kernel too. Only commits are traced: between releases, every pass prints differently."""
    trial = replace(trial, check_original=list(Verdict))
    if not trial.triton.is_built:
        return trial
    return replace(trial, questions=[replace(trial.questions[0], least_tries=_CONFIRMING_TRIES)], trace=True)
