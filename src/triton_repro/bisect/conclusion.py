"""Turns the edge that a search found into the facts of its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from triton_repro.bisect.bisection import Bisection, Edge
from triton_repro.bisect.checked import Found, answer_of_original
from triton_repro.bisect.describe import describe_commit
from triton_repro.bisect.history import Ends
from triton_repro.bisect.search import Side
from triton_repro.model.bisect import (
    BecameAMessage,
    Bisected,
    BisectResult,
    BuildsStopped,
    CommitFacts,
    Difference,
    LeftUntested,
    Note,
    OriginalUnclear,
    Purpose,
    RestsOnLeanBuilds,
    Step,
    WheelsAnswered,
    WheelTried,
)
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Kind, Verdict
from triton_repro.runners.difference import first_difference
from triton_repro.toolchains.lean.tricks import user_chose_a_build_type


def conclude(found: Found, ends: Ends, downloads: Callable[[], int] = lambda: 0) -> Bisected:
    """Collect the facts. `downloads` counts the Tritons that this machine has fetched for the bisect."""
    bisection = found.bisection
    edge = found.edge
    tester = bisection.tester
    question = tester.question
    commit, wheels = _describe_culprit(bisection, edge)  # before the costs are read, since it may test wheels
    unclear_originals = list(_unclear_originals(found))
    is_contradicted = any(note.step.verdict is Verdict.OTHER for note in unclear_originals)
    has_both_sides = _is_confirmed(bisection, edge)
    confirmed = has_both_sides and not is_contradicted
    good_runs = 2 * question.tries if confirmed else question.tries
    result = BisectResult(
        over=f"{tester.history.noun}s",
        fixed=ends.fixed,
        old=ends.old.name,
        new=ends.new.name,
        culprit=edge.culprit,
        candidates=edge.candidates,
        parent=edge.parent,
        confirmed=confirmed,
        confirmed_with_original=found.original_agrees,
        confidence=question.confidence(good_runs) if question.rate < 1 else None,
        edges=_both_edges(bisection, edge),
        commit=commit,
        first_difference=_first_difference(edge),
        steps=list(tester.logbook.steps),
        probes=tester.logbook.probes,
        builds=tester.logbook.builds + tester.history.own_builds,
        rounds=tester.logbook.rounds,
        downloads=downloads() + tester.logbook.downloads_elsewhere,
    )
    notes = [*tester.history.notes, *_wheel_answers(bisection, edge), *edge.notes, *wheels]
    notes += [*unclear_originals, *_gaps(bisection, edge), *_doubts_of_lean_builds(bisection, edge)]
    if ends.fixed and edge.culprit and has_both_sides and tester.verdicts[edge.culprit] is Verdict.OTHER:
        notes.insert(0, BecameAMessage(edge.culprit))
    return Bisected(result, notes, question.words, question.rate, question.tries, tester.on_original)


def _is_confirmed(bisection: Bisection, edge: Edge) -> bool:
    if edge.culprit is None or edge.parent is None:
        return False
    return bisection.side(edge.parent) is Side.OLD and bisection.side(edge.culprit) is Side.NEW


def _describe_culprit(bisection: Bisection, edge: Edge) -> tuple[CommitFacts | None, list[WheelTried]]:
    """Return the facts of a culprit that is a commit, and the wheels that were tested to find its first release."""
    repository = bisection.history.repository
    if repository is None or edge.culprit is None:
        return None, []
    wheels = []

    def behaves_as_the_culprit(tag: str) -> bool | None:
        version = tag.removeprefix("v")
        verdict = bisection.tester.test_wheel(version)
        wheels.append(WheelTried(tag, version, verdict))
        side = bisection.side_of(verdict)
        return None if side is Side.UNKNOWN else side is Side.NEW

    return describe_commit(repository, edge.culprit, edge.parent, behaves_as_the_culprit), wheels


def _first_difference(edge: Edge) -> Difference | None:
    if edge.culprit is None or edge.parent is None:
        return None
    return first_difference(edge.confirmation[edge.parent].passes, edge.confirmation[edge.culprit].passes)


def _both_edges(bisection: Bisection, edge: Edge) -> dict[str, str | None] | None:
    """Return where another failure that hides the culprit starts and ends, if there is one."""
    if edge.culprit or Verdict.OTHER not in map(bisection.tester.verdicts.get, edge.candidates):
        return None
    first = edge.candidates[0]
    last = edge.candidates[-1]
    if bisection.fixed:
        return {"failure_stops": first, "first_compiles": last if bisection.side(last) is Side.NEW else None}
    return {"stops_compiling": first if edge.parent else None, "failure_starts": last}


def _doubts_of_lean_builds(bisection: Bisection, edge: Edge) -> Iterator[Note]:
    """Warn of a culprit whose good side is a lean build, if the crash is one that undefined behaviour gives."""
    tester = bisection.tester
    failure = tester.question.failure
    if not (edge.culprit and failure and failure.kind is Kind.SIGNAL):
        return
    good = edge.culprit if bisection.fixed else edge.parent
    if tester.history.is_lean and good not in tester.wheels_used and not user_chose_a_build_type():
        yield RestsOnLeanBuilds()


def _unclear_originals(found: Found) -> Iterator[OriginalUnclear]:
    """Say why the original kernel did not confirm a culprit."""
    if not found.edge.culprit or not found.bisection.tester.question.original or found.original_agrees is not None:
        return
    for point, result in found.edge.confirmation.items():
        answer = answer_of_original(found.edge, point)
        if found.bisection.side_of_answer(answer) is Side.UNKNOWN:
            ran = result.evidence[0].of_original is not None
            detail = outcome_text(answer.outcome, "")
            yield OriginalUnclear(Step(point, answer.verdict, detail, Purpose.ORIGINAL, of_original=ran))


def _wheel_answers(bisection: Bisection, edge: Edge) -> Iterator[Note]:
    """Say which answers came from wheels, in a search of commits."""
    used = bisection.tester.wheels_used
    if used and edge.candidates:
        yield WheelsAnswered(len(used), used.get(edge.parent or ""), used.get(edge.candidates[-1]))


def _gaps(bisection: Bisection, edge: Edge) -> Iterator[Note]:
    """Count the candidates that were not tested."""
    tester = bisection.tester
    untested = [point for point in edge.candidates if point not in tester.verdicts]
    if untested and bisection.may_build:
        yield LeftUntested(len(untested))
    if stopped := tester.logbook.stopped_builds.intersection(edge.candidates):
        yield BuildsStopped(len(stopped))
