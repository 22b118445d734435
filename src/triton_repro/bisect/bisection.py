"""Drives the pure search with real answers, and confirms the point that it ends on."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import humanize

from triton_repro.bisect.history import History
from triton_repro.bisect.search import Graph, Side, rounds_left
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.trial import TrialResult
from triton_repro.model.bisect import MayBeLater, MayBeOlder, Note, ParentBeforeRange, Purpose
from triton_repro.model.failure import Verdict


@dataclass(frozen=True)
class Edge:
    """Where the outcome changes."""

    candidates: Sequence[str]
    culprit: str | None = None
    parent: str | None = None
    confirmation: Mapping[str, TrialResult] = field(default_factory=dict)  # of the culprit and its parents
    notes: Sequence[Note] = ()

    def after(self, note: Note) -> Edge:
        """Return this edge with a note before its own."""
        return replace(self, notes=[note, *self.notes])


class Flaky(Exception):
    """One point gave both answers, so none of the earlier good ones can be trusted."""

    def __init__(self, point: str) -> None:
        super().__init__(point)
        self.point = point


@dataclass(frozen=True)
class Bisection:
    tester: Tester
    fixed: bool  # whether it is the old side that fails

    @property
    def history(self) -> History:
        return self.tester.history

    def side(self, point: str) -> Side:
        """Return the side of a point that has been tested."""
        return self.side_of(self.tester.verdicts[point])

    def side_of(self, verdict: Verdict) -> Side:
        if verdict is Verdict.SAME:
            return Side.OLD if self.fixed else Side.NEW
        if verdict is Verdict.OK:
            return Side.NEW if self.fixed else Side.OLD
        return Side.UNKNOWN

    def find(self, old: str, new: str) -> Edge:
        """Find the edge between two ends. Both have verdicts, and neither is on the wrong side."""
        graph = self.history.graph(old, new)
        self.tester.recall(graph.parents, Purpose.SEARCH)
        while True:
            suspects = self._narrow(graph)
            edge = self._range_of(suspects, graph, old, new) or self._confirm(suspects[0], graph, new)
            if edge:
                return edge

    def _narrow(self, graph: Graph) -> list[str]:
        """Test points until no other would tell more. Return those that may be the first on the new side."""
        tester = self.tester
        workers = self.history.machines.workers
        tried_twice: set[str] = set()
        while True:
            answers = {point: self.side(point) for point in tester.verdicts}
            suspects = graph.suspects(answers)
            cheap = self.history.cached_on(suspects)
            points = graph.choose(answers, workers.count(), cheap, self.history.warm(suspects))
            if not points:  # a build that was killed must not widen the answer, if a second try can help it
                points = sorted(tester.logbook.stopped_builds.intersection(suspects[:-1]) - tried_twice)
                tried_twice.update(points)
                for point in points:
                    del tester.verdicts[point]
            if not points:
                return suspects
            self._tell_progress(len(suspects))
            tester.ask(points, Purpose.SEARCH)

    def _range_of(self, suspects: Sequence[str], graph: Graph, old: str, new: str) -> Edge | None:
        """Return the range that hides the culprit, or None if the one suspect may be it."""
        parents = graph.parents[suspects[0]]
        tested = [point for point in [old, *graph.parents] if point in self.tester.verdicts]
        if Side.OLD not in map(self.side, tested):
            return Edge([old, *suspects], notes=[MayBeOlder(old)])
        if self.side(suspects[-1]) is not Side.NEW:
            return Edge(suspects, parent=parents[0], notes=[MayBeLater(new)])
        if len(suspects) > 1:
            return Edge(suspects, parent=next(iter(parents), None))
        return None

    def _confirm(self, suspect: str, graph: Graph, new: str) -> Edge | None:
        """Test a suspect and its parents again. Return None if their answers leave more to search."""
        parents = graph.parents[suspect]
        confirmation = self._test_again([suspect, *parents])
        if self.side(suspect) is Side.UNKNOWN and suspect != new:
            return None
        new_parents = [parent for parent in parents if self.side(parent) is Side.NEW]
        if not new_parents:
            old_parents = [parent for parent in parents if self.side(parent) is Side.OLD]
            return Edge([suspect], suspect, next(iter(old_parents or parents), None), confirmation)
        if any(parent in graph.parents for parent in new_parents):
            return None
        return Edge([new_parents[0], suspect], notes=[ParentBeforeRange(new_parents[0], suspect)])

    def _test_again(self, points: Sequence[str]) -> dict[str, TrialResult]:
        """Raise Flaky if a point changes sides."""
        before = {point: self.side(point) for point in points if point in self.tester.verdicts}
        results = self.tester.test(points, Purpose.CONFIRM)
        for point, side in before.items():
            if {side, self.side(point)} == {Side.OLD, Side.NEW}:
                raise Flaky(point)
        return results

    def _tell_progress(self, suspects: int) -> None:
        machines = self.history.machines
        rounds = rounds_left(suspects, machines.workers.count())
        steps = "step" if rounds == 1 else "steps"
        text = f"{suspects:,} {self.history.noun}s left: about {rounds} {steps}"
        if seconds := self.tester.logbook.build_seconds:
            usual = statistics.median(seconds[1:] or seconds)  # only the first build starts from nothing
            text += f", {humanize.naturaldelta(rounds * usual)}"
        machines.listener.say(text)
