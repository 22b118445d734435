"""Turns the edge that a search found into its result."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from triton_repro.bisect.bisection import Bisection, Edge
from triton_repro.bisect.checked import answer_of_original
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.result import BisectResult
from triton_repro.bisect.search import Side
from triton_repro.bisect.summary import summarise
from triton_repro.bisect.trial import Trial, run_trials
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Verdict
from triton_repro.runners.difference import first_difference
from triton_repro.toolchains.sources import Release

_LEFT_OUT = {
    Verdict.SAME: "the same failure",
    Verdict.OTHER: "another failure, whose words are left out with the original kernel",
    Verdict.UNKNOWN: "no answer, for a reason that is left out with the original kernel",
}


def conclude(bisection: Bisection, edge: Edge, original_agrees: bool | None, old: str, new: str) -> BisectResult:
    history, question, culprit, parent = bisection.history, bisection.question, edge.culprit, edge.parent
    commits = history if isinstance(history, CommitHistory) else None
    confirmed = bool(culprit and parent and (bisection.side(parent), bisection.side(culprit)) == (Side.OLD, Side.NEW))
    traces = [edge.confirmation[point].passes for point in (parent, culprit) if point and culprit]
    notes = [*(commits.notes if commits else ()), *edge.notes]
    try_wheel = functools.partial(_try_wheel, bisection, notes)
    result = BisectResult(
        over=f"{history.noun}s",
        fixed=bisection.fixed,
        old=old,
        new=new,
        culprit=culprit,
        candidates=edge.candidates,
        parent=parent,
        confirmed=confirmed,
        confirmed_with_original=original_agrees,
        confidence=question.confidence(question.tries * (1 + confirmed)) if question.rate < 1 else None,
        edges=_edges(bisection, edge),
        commit=commits.describe(culprit, parent, try_wheel) if commits and culprit else None,
        first_difference=first_difference(*traces) if len(traces) == 2 else None,
        steps=bisection.steps,
        probes=bisection.probes,
        builds=bisection.builds + (commits.own_builds if commits else 0),
        rounds=bisection.rounds,
    )
    if culprit and question.original and original_agrees is None:
        notes += _why_not_the_original(bisection, edge)
    if skipped := sum(point not in bisection.verdicts for point in edge.candidates):
        notes.append(f"{skipped} of them were left out, since they lie between others that cannot be tested.")
    if cut_short := bisection.cut_short.intersection(edge.candidates):
        notes.append(f"The machine stopped {len(cut_short)} of their builds. Another run tries those again.")
    return replace(result, summary=[*summarise(result, question, history.label), *notes])


def _try_wheel(bisection: Bisection, notes: list[str], tag: str) -> bool | None:
    """Whether the release behaves as the culprit does."""
    release = Release(tag.removeprefix("v"))
    bisection.listener.working(f"Testing the wheel of {release.version}")
    [(_, result)] = run_trials([Trial(release, bisection.python, [bisection.question])], bisection.workers)
    bisection.probes += result.probes
    verdict = result.evidence[0].decisive.verdict
    seen = {Verdict.SAME: "has the failure", Verdict.OK: "compiles the kernel"}.get(verdict, "gave no answer")
    words = bisection.question.words
    if words.success and verdict in (Verdict.SAME, Verdict.OK):
        seen = "is one " + words.on("which", has_problem=verdict is Verdict.SAME)
    notes.append(f"The history leaves it open whether {tag} holds it. The wheel of Triton {release.version} {seen}.")
    return {Side.NEW: True, Side.OLD: False}.get(bisection.side_of(verdict))


def _why_not_the_original(bisection: Bisection, edge: Edge) -> Iterator[str]:
    for point in edge.confirmation:
        if bisection.side_of((answer := answer_of_original(edge, point)).verdict) is Side.UNKNOWN:
            reason = outcome_text(answer.outcome, "")
            yield f"The original kernel does not confirm it. On {bisection.history.label(point)}: {reason}"


def _edges(bisection: Bisection, edge: Edge) -> dict[str, str | None] | None:
    if edge.culprit or Verdict.OTHER not in map(bisection.verdicts.get, edge.candidates):
        return None
    first, last = edge.candidates[0], edge.candidates[-1]
    if bisection.fixed:
        return {"failure_stops": first, "first_compiles": last if bisection.side(last) is Side.NEW else None}
    return {"stops_compiling": first if edge.parent else None, "failure_starts": last}


def without_original(result: BisectResult, bisection: Bisection) -> BisectResult:
    """A failure's message and a pass's output may quote the kernel."""
    steps, summary = list(result.steps), result.summary
    for index, step in sorted(enumerate(result.steps), key=lambda pair: -len(pair[1].detail)):
        if step.of_original and step.verdict in _LEFT_OUT:
            steps[index] = replace(step, detail=_LEFT_OUT[step.verdict])
            summary = [line.replace(step.detail.partition("\n")[0], steps[index].detail) for line in summary]
    difference = None if bisection.on_original else result.first_difference
    return replace(result, steps=steps, summary=summary, first_difference=difference)
