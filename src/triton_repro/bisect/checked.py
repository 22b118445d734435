"""The search from end to end, checked with the original kernel. A reduced one can reach a bug sooner or later."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from triton_repro.bisect.bisection import Bisection, Edge, Flaky
from triton_repro.bisect.branches import find_across_branches
from triton_repro.bisect.ends import UnclearEnd, check_ends
from triton_repro.bisect.history import Ends
from triton_repro.bisect.search import Side
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import OriginalNotBisected, OriginalOverrules
from triton_repro.model.case import Case
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.outcome import Answer
from triton_repro.toolchains.repository import Repository

# A failure that came and went in a confirming run is taken to show this often, and then this often.
_ASSUMED_RATES = (0.5, 0.15)

Guess = tuple[str, str]  # two commits of the range, between which the edge probably lies


@dataclass(frozen=True)
class Found:
    bisection: Bisection  # the one whose answers gave the edge
    edge: Edge
    original_agrees: bool | None = None  # None where there is no original kernel, or it gave no answer


def search_and_check(tester: Tester, ends: Ends, guess: Guess | None = None, *, may_build: bool = True) -> Found:
    """Find the edge. If the original kernel disagrees with it, bisect the original."""
    search = functools.partial(_search, ends=ends, guess=guess, may_build=may_build)
    found = search(tester)
    _require_a_real_break(found, ends)
    found = replace(found, original_agrees=_original_agrees(found))
    original = tester.question.original
    if found.original_agrees is False and original:
        return _search_original(found, original, search)
    return found


def answer_of_original(edge: Edge, point: str) -> Answer:
    """Return what the original gave in the confirming run. Where nothing could run, that reason holds for it too."""
    evidence = edge.confirmation[point].evidence[0]
    return evidence.of_original or evidence.answer


def _require_a_real_break(found: Found, ends: Ends) -> None:
    """Raise if the failure is an error message that has only taken the place of a crash."""
    tester = found.bisection.tester
    failure = tester.question.failure
    edge = found.edge
    if ends.fixed or failure is None or not failure.is_a_clear_error:
        return
    before = edge.parent or ends.old.point
    answer = answer_of_original(edge, before) if before in edge.confirmation else tester.answers.get(before)
    if answer and answer.is_a_crash:
        raise NoFailure(
            f"{tester.history.label(before)} crashes on this kernel, where {ends.new.name} has an error message. "
            "That is a fix, and not a regression.\nChange the kernel or its launch as the message says."
        )


def _search(tester: Tester, ends: Ends, guess: Guess | None, *, may_build: bool) -> Found:
    """Find the edge, and start again with more tries whenever the failure proves flaky."""
    repository = tester.history.repository
    while True:
        bisection = Bisection(tester, ends.fixed, ends, may_build)
        try:
            if repository:
                return Found(bisection, _find_commit(bisection, repository, ends, guess))
            check_ends(tester, ends)
            return Found(bisection, bisection.find(ends.old.point, ends.new.point))
        except Flaky as flaky:
            tester = _with_more_tries(tester, flaky.point)


def _find_commit(bisection: Bisection, repository: Repository, ends: Ends, guess: Guess | None) -> Edge:
    """Search the guessed part of the range, and the whole of it if that part has no edge."""
    whole = (ends.old.point, ends.new.point)
    check_ends(bisection.tester, ends, may_build=False)
    if guess and guess != whole:
        edge = find_across_branches(bisection, repository, *guess)
        if bisection.is_bounded(edge):
            return edge
    return find_across_branches(bisection, repository, *whole)


def _with_more_tries(tester: Tester, flaky_point: str) -> Tester:
    question = tester.question
    fact = f"The failure comes and goes on {tester.history.label(flaky_point)}"
    if question.repeats_its_own_runs:
        raise Inconclusive(f"{fact}. Take the majority of more runs, with a larger --repeat.")
    rate = next((rate for rate in _ASSUMED_RATES if rate < question.rate), None)
    if rate is None:
        raise Inconclusive(f"{fact}, too rarely to bisect. Find an input that fails more often.")
    question = replace(question, rate=rate)
    tester.history.machines.listener.say(f"{fact}. Starting again, with {question.tries} tries each.")
    return Tester(tester.history, question, tester.logbook, on_original=tester.on_original)


def _original_agrees(found: Found) -> bool | None:
    edge = found.edge
    if found.bisection.tester.question.original is None or not edge.confirmation or edge.parent is None:
        return None
    before = found.bisection.side_of_answer(answer_of_original(edge, edge.parent))
    after = found.bisection.side_of_answer(answer_of_original(edge, edge.candidates[-1]))
    if before is Side.NEW or after is Side.OLD:
        return False
    return True if before is Side.OLD and after is Side.NEW else None


def _search_original(reduced: Found, original: Case, search: Callable[[Tester], Found]) -> Found:
    """Bisect the original kernel. If that cannot be done, keep the reduced kernel's result, with a note."""
    tester = reduced.bisection.tester
    history = tester.history
    last = reduced.edge.candidates[-1]
    is_a_window = reduced.edge.culprit is None
    place = f"the commits up to {history.label(last)}" if is_a_window else history.label(last)
    history.machines.listener.say(
        f"The reduced kernel points at {place}, and the original kernel disagrees. Bisecting the original."
    )
    question = replace(tester.question, case=original, original=None, is_reduced=False, case_is_original=True)
    try:
        found = search(Tester(history, question, tester.logbook, on_original=True))
    except (NoFailure, Inconclusive) as error:
        notes = [*reduced.edge.notes, replace(_not_bisected(last, error), is_a_window=is_a_window)]
        return replace(reduced, edge=replace(reduced.edge, notes=notes))
    edge = found.edge.after(OriginalOverrules(last, is_a_window))
    return Found(found.bisection, edge, original_agrees=True if edge.culprit else None)


def _not_bisected(culprit: str, error: ReproError) -> OriginalNotBisected:
    if isinstance(error, UnclearEnd):
        return OriginalNotBisected(culprit, error.fact, error.step)
    return OriginalNotBisected(culprit, error.cause)
