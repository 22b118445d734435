"""Drives the pure search with real answers, and confirms the point that it ends on.

A wheel and a build of one commit can differ in their compiler flags or their LLVM. So a culprit is named only if it and
its parent were both built. With --no-build, two nightlies will do if the commit changes what a wheel holds.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import humanize

from triton_repro.bisect.ends import check_ends
from triton_repro.bisect.history import Ends, History
from triton_repro.bisect.search import Graph, Side, rounds_left
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.trial import TrialResult
from triton_repro.model.bisect import MayBeLater, MayBeOlder, Note, ParentBeforeRange, Purpose, Untested, WheelDisagrees
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Answer


@dataclass(frozen=True)
class Edge:
    """Where the outcome changes."""

    candidates: Sequence[str]
    culprit: str | None = None
    parent: str | None = None
    confirmation: Mapping[str, TrialResult] = field(default_factory=dict)  # of the last candidate and what is before
    notes: Sequence[Note] = ()

    def after(self, note: Note) -> Edge:
        """Return this edge with a note before its own."""
        return replace(self, notes=[note, *self.notes])


class Flaky(Exception):
    """One point gave both answers, so none of the earlier good ones can be trusted."""

    def __init__(self, point: str) -> None:
        super().__init__(point)
        self.point = point


class Disagreement(Exception):
    """The wheel and the build of one commit are on different sides."""

    def __init__(self, note: WheelDisagrees) -> None:
        super().__init__(note.point)
        self.note = note


class BuildsGiveNoAnswer(Exception):
    """Not even the commits whose wheels gave an answer give one when they are built."""


@dataclass(frozen=True)
class Bisection:
    tester: Tester
    fixed: bool  # whether it is the old side that fails
    ends: Ends | None = None  # the user's, which are checked when the search first needs them
    may_build: bool = True

    @property
    def history(self) -> History:
        return self.tester.history

    def side(self, point: str) -> Side:
        verdict = self.tester.verdicts.get(point, Verdict.UNKNOWN)
        answer = self.tester.answers.get(point)
        return self.side_of_answer(answer) if answer and verdict is Verdict.OTHER else self.side_of(verdict)

    def side_of_answer(self, answer: Answer) -> Side:
        """Count an error message in place of a crash as its fix, if the good end has such a message too."""
        failure = self.tester.question.failure
        at_the_end = self.tester.answers.get(self.ends.good.point) if self.ends else None
        ends_in_a_message = self.fixed and failure and failure.is_fatal and at_the_end and at_the_end.is_a_refusal
        return Side.NEW if ends_in_a_message and answer.is_a_refusal else self.side_of(answer.verdict)

    def side_of(self, verdict: Verdict) -> Side:
        if verdict is Verdict.SAME:
            return Side.OLD if self.fixed else Side.NEW
        if verdict is Verdict.OK:
            return Side.NEW if self.fixed else Side.OLD
        return Side.UNKNOWN

    def is_bounded(self, edge: Edge) -> bool:
        """Tell whether tests have shown the old outcome before the candidates, and the new one at the last."""
        if edge.parent is None or not edge.candidates:
            return False
        return self.side(edge.parent) is Side.OLD and self.side(edge.candidates[-1]) is Side.NEW

    def need(self, *points: str) -> None:
        """Test points that the search would start from, if it may. Raise if one is an end that is not as stated."""
        self.tester.ask_ends(points, may_build=self.may_build)
        if self.ends:
            check_ends(self.tester, self.ends, (), may_build=self.may_build)

    def find(self, old: str, new: str) -> Edge:
        """Find the edge between two ends. An end is tested only if no point between them is on its side."""
        graph = self.history.graph(old, new)
        while True:
            suspects = self.narrow(graph)
            if suspects[-1] == new:
                self.need(new)
            if not self.has_the_old_side(graph):
                self.need(old)
            edge = self._range_of(suspects, graph, old, new) or self._confirm(suspects[0], graph, new)
            if edge:
                return edge

    def has_the_old_side(self, graph: Graph) -> bool:
        return Side.OLD in map(self.side, graph.parents)

    def narrow(self, graph: Graph) -> list[str]:
        """Test points until no other would tell more. Return those that may be the first on the new side."""
        tester = self.tester
        if self.may_build or not self.history.wheels:
            tester.recall(graph.parents, Purpose.SEARCH)
        tried_twice: set[str] = set()
        while True:
            answers = {point: self.side(point) for point in tester.verdicts}
            suspects = graph.suspects(answers)
            if self.may_build and tester.builds_tell_nothing:
                self._try_a_sure_build(suspects, graph)
                if not tester.builds_tell_nothing:
                    continue
            points = self._next_wheels(graph, answers, suspects) or self._next_builds(graph, answers, suspects)
            if not points and self.may_build:  # a killed build must not widen the answer, if a second try can help
                points = sorted(tester.logbook.stopped_builds.intersection(suspects[:-1]) - tried_twice)
                tried_twice.update(points)
                for point in points:
                    tester.verdicts.pop(point, None)
            if not points:
                return suspects
            self._tell_progress(suspects, points)
            tester.ask(points, Purpose.SEARCH)

    def _next_wheels(self, graph: Graph, answers: Mapping[str, Side], suspects: Sequence[str]) -> list[str]:
        """Choose among the points that have a wheel. The search keeps away from one that gave no answer."""
        tester = self.tester
        wheels = {point for point in suspects if point in self.history.wheels}
        if not wheels or tester.wheels_tell_nothing:
            return []
        answers = {**dict.fromkeys(tester.logbook.useless_wheels, Side.UNKNOWN), **answers}
        return graph.choose(answers, self._width, self.history.fetched(wheels), among=wheels)

    def _next_builds(self, graph: Graph, answers: Mapping[str, Side], suspects: Sequence[str]) -> list[str]:
        if self.may_build:
            return graph.choose(answers, self._width, self.history.cached_on(suspects), self.history.warm(suspects))
        if self.history.wheels:  # nothing has shown yet that builds behave as wheels do
            return []
        return graph.choose(answers, self._width, among=self.history.cached_on(suspects))

    @property
    def _width(self) -> int:
        return self.history.machines.workers.count()

    def _try_a_sure_build(self, suspects: Sequence[str], graph: Graph) -> None:
        """Build what should give an answer, since the machine or the case may be why the others gave none."""
        tester = self.tester
        if self.ends is None:
            return
        around = [suspects[-1], *graph.parents[suspects[0]][:1]]
        answered = [point for point in around if point in tester.wheels_used]
        if not answered and self.ends.bad.point not in tester.wheels_used:
            self.need(self.ends.bad.point)
            return
        for point in answered or [self.ends.bad.point]:
            self.build_too(point)
            if not tester.builds_tell_nothing:
                return
        tester.forget_failed_builds()
        raise BuildsGiveNoAnswer

    def _range_of(self, suspects: Sequence[str], graph: Graph, old: str, new: str) -> Edge | None:
        """Return the range that hides the culprit, or None if the one suspect may be it."""
        verdicts = self.tester.verdicts
        parents = graph.parents[suspects[0]]
        untested: list[Note] = []
        if not self.has_the_old_side(graph) and self.side(old) is not Side.OLD:
            if old in verdicts:
                return Edge([old, *suspects], notes=[MayBeOlder(old)])
            untested.append(Untested(old, is_old=True))
        if suspects[-1] not in verdicts:
            untested.append(Untested(new, is_old=False))
        elif self.side(suspects[-1]) is not Side.NEW:
            return Edge(suspects, parent=parents[0], notes=[*untested, MayBeLater(new)])
        edge = Edge(suspects, parent=next(iter(parents), None), notes=untested)
        if self.may_build:
            return edge if len(suspects) > 1 else None
        if len(suspects) == 1 and not untested and self._is_settled_without_a_build(suspects[0], parents):
            return None
        return self._confirm_window(edge)

    def _is_settled_without_a_build(self, suspect: str, parents: Sequence[str]) -> bool:
        points = [suspect, *parents]
        if self.history.wheels:  # a wheel may be wrong, so builds check it unless the user forbids them
            return not self.history.may_build and self._wheels_can_be_compared(suspect, parents)
        return len(self.tester.without_a_build(points)) == len(points)

    def _wheels_can_be_compared(self, suspect: str, parents: Sequence[str]) -> bool:
        """Tell whether only the commit can be why its wheel differs from those of its parents."""
        have_wheels = all(point in self.tester.wheels_used for point in [suspect, *parents])
        return have_wheels and self.history.explains_its_wheel(suspect, parents)

    def _confirm_window(self, edge: Edge) -> Edge:
        """Test the wheels around a window again, with the original kernel too, before anything is built."""
        if edge.parent is None or not self.is_bounded(edge):
            return edge
        points = [edge.candidates[-1], edge.parent]
        if not all(point in self.tester.wheels_used for point in points):
            return edge
        return replace(edge, confirmation=self._test_again(points, trace=False))

    def _confirm(self, suspect: str, graph: Graph, new: str) -> Edge | None:
        """Test a suspect and its parents again. Return None if their answers leave more to search."""
        parents = graph.parents[suspect]
        from_wheels = [point for point in [suspect, *parents] if point in self.tester.wheels_used]
        if from_wheels and self.may_build:
            self.build_too(from_wheels[0])  # wheels may differ for other reasons than the commit
            return None
        confirmation = self._test_again([suspect, *parents])
        if self.side(suspect) is Side.UNKNOWN and suspect != new:
            return None
        if from_wheels and not all(point in self.tester.wheels_used for point in from_wheels):
            return None  # one could not be had a second time
        new_parents = [parent for parent in parents if self.side(parent) is Side.NEW]
        if not new_parents:
            old_parents = [parent for parent in parents if self.side(parent) is Side.OLD]
            return Edge([suspect], suspect, next(iter(old_parents or parents), None), confirmation)
        if any(parent in graph.parents for parent in new_parents):
            return None
        return Edge([new_parents[0], suspect], notes=[ParentBeforeRange(new_parents[0], suspect)])

    def build_too(self, point: str) -> None:
        """Replace the answer of a wheel with that of a build. Raise Disagreement if they are on different sides."""
        tester = self.tester
        version = tester.wheels_used[point]
        of_wheel = tester.verdicts[point]
        tester.ask_a_build(point)
        if {self.side_of(of_wheel), self.side(point)} == {Side.OLD, Side.NEW}:
            raise Disagreement(WheelDisagrees(point, version, of_wheel))

    def _test_again(self, points: Sequence[str], *, trace: bool = True) -> dict[str, TrialResult]:
        """Raise Flaky if a point changes sides."""
        before = {point: self.side(point) for point in points}
        results = self.tester.test(points, Purpose.CONFIRM, trace=trace)
        for point, side in before.items():
            if {side, self.side(point)} == {Side.OLD, Side.NEW}:
                raise Flaky(point)
        return results

    def _tell_progress(self, suspects: Sequence[str], points: Sequence[str]) -> None:
        left = f"{len(suspects):,} {self.history.noun}s left"
        say = self.history.machines.listener.say
        if self.tester.wheel_at(points[0]):
            wheels = sum(self.tester.wheel_at(point) is not None for point in suspects[:-1])
            say(f"{left}, {wheels:,} with a wheel")
            return
        rounds = rounds_left(len(suspects), self._width)
        steps = "step" if rounds == 1 else "steps"
        text = f"{left}: about {rounds} {steps}"
        if seconds := self.tester.logbook.build_seconds:
            text += f", {humanize.naturaldelta(rounds * statistics.median(seconds))}"
        say(text)
