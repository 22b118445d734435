"""The search from end to end, held to what the original kernel does."""

from __future__ import annotations

from dataclasses import replace

from triton_repro.bisect.bisection import Bisection, Edge, Flaky, UnbuiltEnds
from triton_repro.bisect.branches import find_across_branches
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.search import Side
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.outcome import Answer


def search_and_check(bisection: Bisection, names: dict[str, str]) -> tuple[Edge, bool | None]:
    """Also says whether the original kernel agrees. A reduced one can reach a bug sooner or later than it does."""
    original = bisection.question.original
    edge = _search(bisection, names)
    agrees = _original_agrees(bisection, edge)
    if agrees is not False or original is None or edge.culprit is None:
        return edge, agrees
    note = f"The reduced kernel points at {bisection.history.label(edge.culprit)}, and the original kernel disagrees."
    bisection.listener.say(f"{note} Bisecting the original.")
    reduced, verdicts = bisection.question, dict(bisection.verdicts)
    bisection.look_for(
        replace(reduced, case=original, original=None, is_reduced=False, is_private=reduced.original_is_private)
    )
    bisection.on_original = True
    try:
        edge = _search(bisection, names)
    except (NoFailure, Inconclusive) as error:
        bisection.on_original = False
        bisection.look_for(reduced)
        bisection.verdicts.update(verdicts)
        return replace(edge, notes=[*edge.notes, f"{note} It cannot be bisected in this range: {error.cause}"]), False
    notes = [f"{note} This result is the original's.", *edge.notes]
    return replace(edge, notes=notes), True if edge.culprit else None


def _search(bisection: Bisection, names: dict[str, str]) -> Edge:
    (old, new), history = names, bisection.history
    while True:
        try:
            bisection.check_ends(old, new, names)
            if isinstance(history, CommitHistory):
                return find_across_branches(bisection, history.repository, old, new)
            return bisection.find(old, new)
        except Flaky as flaky:
            bisection.try_harder(str(flaky))
        except UnbuiltEnds as unbuilt:
            assert isinstance(history, CommitHistory)
            raise history.refusal(unbuilt.errors, names) from None


def _original_agrees(bisection: Bisection, edge: Edge) -> bool | None:
    if bisection.question.original is None or edge.culprit is None or edge.parent is None:
        return None
    before, after = (
        bisection.side_of(answer_of_original(edge, point).verdict) for point in (edge.parent, edge.culprit)
    )
    if before is Side.NEW or after is Side.OLD:
        return False
    return True if (before, after) == (Side.OLD, Side.NEW) else None


def answer_of_original(edge: Edge, point: str) -> Answer:
    """Where nothing could run, the reason holds for the original too."""
    evidence = edge.confirmation[point].evidence[0]
    return evidence.of_original or evidence.answer
