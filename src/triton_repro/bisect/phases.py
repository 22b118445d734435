"""A search of commits in two phases: first all that needs no build, and then builds in the window that is left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from triton_repro.bisect.bisection import Bisection, BuildsGiveNoAnswer, Disagreement
from triton_repro.bisect.checked import Found, search_and_check
from triton_repro.bisect.ends import NeedsFullBuilds, check_ends
from triton_repro.bisect.history import Ends
from triton_repro.bisect.search import rounds_left
from triton_repro.bisect.shortcut import guess_ends
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import BuildsLeft, FullBuilds, NotNarrowedByBuilds, OriginalOverrules, WheelDisagrees
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict

_MOST_LIBRARIES_COUNTED = 200  # reading the files of more commits takes longer than an estimate is worth


def search_commits(tester: Tester, ends: Ends, before_builds: Callable[[Found], None] = lambda _: None) -> Found:
    """Find the edge with as few builds as can be. `before_builds` is given the window, if builds must follow."""
    history = tester.history
    check_ends(tester, ends, may_build=False)
    guess = guess_ends(tester, ends)
    window = search_and_check(tester, ends, guess, may_build=False)
    if window.edge.culprit:
        return window
    window = _with_its_cost(window)
    if not history.may_build:
        return window
    before_builds(window)
    try:
        found = _with_builds(window, ends, guess)
    except BuildsGiveNoAnswer:
        return _as_the_result(window, None)
    except ReproError as error:
        if not _is_between_wheels(window):
            raise
        history.machines.listener.say(str(error))
        return _as_the_result(window, error.disagreement if isinstance(error, _NoEdgeInBuilds) else None)
    return _with_what_the_original_showed(found, window)


class _NoEdgeInBuilds(ReproError):
    """A build disagreed with a wheel, and builds alone could not be bisected."""

    def __init__(self, error: ReproError, disagreement: WheelDisagrees) -> None:
        super().__init__(f"With builds: {error.cause}")
        self.disagreement = disagreement


def _with_builds(window: Found, ends: Ends, guess: tuple[str, str]) -> Found:
    """Go on from the window. If a full build disagrees with its wheel, no wheel counts any more."""
    tester = window.bisection.tester.copy()
    try:
        if (disputed := tester.history.disputed) and disputed in tester.wheels_used:
            Bisection(tester, ends.fixed).build_too(disputed)  # before hours go into the window
        return search_and_check(tester, ends, guess)
    except Disagreement as raised:
        note = raised.note
    if tester.history.is_lean:  # a wheel is optimised, and a crash may need that
        raise NeedsFullBuilds(FullBuilds(tester.history.label(note.point), disputed=note.point))
    history = replace(tester.history, wheels={})
    history.machines.listener.say(
        f"The build of {history.label(note.point)} disagrees with its wheel. Starting again, with builds alone."
    )
    tester = Tester(history, tester.question, tester.logbook, on_original=tester.on_original)
    doubted = ends.bad if note.of_wheel is Verdict.SAME else ends.good
    try:
        check_ends(tester, ends, [doubted.point])  # the builds may all behave alike
        found = search_and_check(tester, ends)
    except ReproError as error:
        raise _NoEdgeInBuilds(error, note) from None
    return replace(found, edge=found.edge.after(note))


def _is_between_wheels(window: Found) -> bool:
    """Tell whether wheels have shown both outcomes, so that the window is an answer whatever the builds do."""
    return window.bisection.is_bounded(window.edge) and bool(window.bisection.tester.wheels_used)


def _as_the_result(window: Found, disagreement: WheelDisagrees | None) -> Found:
    notes = [note for note in window.edge.notes if not isinstance(note, BuildsLeft)]
    if disagreement:
        notes.append(disagreement)
    return replace(window, edge=replace(window.edge, notes=[*notes, NotNarrowedByBuilds()]))


def _with_what_the_original_showed(found: Found, window: Found) -> Found:
    """Keep the word that the original kernel took the reduced one's place before the builds."""
    for note in window.edge.notes:
        if isinstance(note, OriginalOverrules):
            return Found(found.bisection, found.edge.after(note), True if found.edge.culprit else None)
    return found


def _with_its_cost(window: Found) -> Found:
    edge = window.edge
    tester = window.bisection.tester
    to_build = [point for point in edge.candidates if point not in tester.verdicts or point in tester.wheels_used]
    if not to_build:
        return window
    libraries = len(to_build)
    if libraries <= _MOST_LIBRARIES_COUNTED:
        libraries = len({tester.history.native_key(point) or point for point in to_build})
    # The edge may also lie before the first of them, and then its other side must be built too.
    note = BuildsLeft(rounds_left(libraries + 1, 1) if libraries > 1 else 2)
    return replace(window, edge=replace(edge, notes=[*edge.notes, note]))
