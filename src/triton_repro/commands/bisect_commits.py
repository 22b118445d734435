"""`repro bisect` on to the commit: releases first, then nightlies, then builds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from triton_repro.bisect.checked import Found, search_and_check
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.ends import EndGivesNoAnswer
from triton_repro.bisect.history import End, Ends, History
from triton_repro.bisect.lean import search_with_fallback
from triton_repro.bisect.phases import search_commits
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.shortcut import branch_points
from triton_repro.bisect.tester import Logbook, Tester
from triton_repro.bisect.wheels import are_upstreams, find_wheels, nightlies_for, release_named, with_releases_placed
from triton_repro.model.bisect import OriginalOverrules
from triton_repro.model.errors import ReproError
from triton_repro.oracle.survey import Question


@dataclass(frozen=True)
class CommitSearch:
    history: CommitHistory
    find_question: Callable[[Ends, History], Question]
    before_builds: Callable[[Found, Ends], None]
    fixed: bool
    wants_wheels: bool  # neither --build nor --package is given
    has_own_repo: bool
    runs_on_ends: bool  # whether the user's program may run on an end, to find the question
    logbook: Logbook

    def run(self, old: str, new: str) -> tuple[Found, Ends]:
        """Search between two releases or revisions. Return also the ends, as commits."""
        if not (self.wants_wheels and self._may_be_upstreams(old, new)):
            history = with_releases_placed(self.history, old, new, by_their_wheels=False)
            return self._search(history, self._ends(history, old, new))
        releases = self._search_releases(old, new)
        if releases is None:
            return self._search(*self._with_wheels(old, new))
        history, ends = self._with_wheels(releases.edge.parent or old, releases.edge.candidates[-1])
        found, _ = self._search(history, ends, releases.bisection.tester)
        for note in releases.edge.notes:
            if isinstance(note, OriginalOverrules):
                found = Found(found.bisection, found.edge.after(note), True if found.edge.culprit else None)
        return found, replace(ends, old=End(ends.old.point, old), new=End(ends.new.point, new))

    def _may_be_upstreams(self, old: str, new: str) -> bool:
        """Tell whether the range is upstream's. That may cost a clone, so it is not asked where no wheel is."""
        if not self.has_own_repo:
            return True
        history = with_releases_placed(self.history, old, new, by_their_wheels=False)
        commits = [history.resolve(old), history.resolve(new)]
        if not (release_named(old) and release_named(new)):
            ends = self._ends(history, old, new)
            if not (find_wheels(history, old, new, self._nightlies) or branch_points(history.clone, ends)):
                return False
        return are_upstreams(history.clone, commits, history.machines.listener)

    def _search_releases(self, old: str, new: str) -> Found | None:
        """Bisect the releases, if the ends are two with others between them."""
        first = release_named(old)
        last = release_named(new)
        if not (first and last and first < last):
            return None
        try:
            history = ReleaseHistory.of("triton", self.history.machines)
            between = history.between(str(first), str(last))
        except ReproError:  # an end has no wheel here, and can still be built
            return None
        if len(between) <= 2:
            return None
        ends = Ends(End(between[0], old), End(between[-1], new), self.fixed)
        try:
            return search_and_check(Tester(history, self.find_question(ends, history), self.logbook), ends)
        except EndGivesNoAnswer:
            return None

    def _with_wheels(self, old: str, new: str) -> tuple[CommitHistory, Ends]:
        history = with_releases_placed(self.history, old, new, by_their_wheels=True)
        ends = self._ends(history, old, new)
        wheels = find_wheels(history, old, new, self._nightlies)
        are_releases = release_named(old) and release_named(new)
        points = {} if are_releases else branch_points(history.clone, ends)
        return replace(history, wheels=wheels, branch_points=points), ends

    def _ends(self, history: CommitHistory, old: str, new: str) -> Ends:
        old_point, new_point = history.resolve_ends(old, new)
        return Ends(End(old_point, old), End(new_point, new), self.fixed)

    def _search(self, history: CommitHistory, ends: Ends, earlier: Tester | None = None) -> tuple[Found, Ends]:
        """Search the commits. `earlier` is the tester of the releases, whose question stays."""

        def start(history: History) -> Tester:
            if earlier:
                return Tester(history, earlier.question, self.logbook, on_original=earlier.on_original)
            return Tester(history, self.find_question(ends, history), self.logbook)

        def search(tester: Tester) -> Found:
            return search_commits(tester, ends, lambda window: self.before_builds(window, ends))

        return search_with_fallback(history, ends, start, search, runs_on_ends=self.runs_on_ends), ends

    @functools.cached_property
    def _nightlies(self) -> list[str]:
        return nightlies_for(self.history.machines)
