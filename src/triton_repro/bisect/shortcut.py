"""Uses the releases that branch off inside a range of commits to guess which part of it to search.

A release has commits of its own, so its answer need not hold where it branches off. The search checks that.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from packaging.version import Version

from triton_repro.bisect.bisection import Bisection
from triton_repro.bisect.history import Ends
from triton_repro.bisect.placing import branch_tip, tagged
from triton_repro.bisect.release_tags import release_line
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.search import Graph
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.wheels import release_named
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.repository import Repository

_LINE = re.compile(r"(?:^refs/tags/v|/release/)(\d+\.\d+)\.(?:0|x)$", re.MULTILINE)
_FEW_COMMITS = 64  # in such a range a release saves a build at most


def branch_points(repository: Repository, ends: Ends) -> dict[str, str]:
    """Return the commits of the range at which a release branches off, by release, oldest first."""
    new = ends.new.point
    commits = repository.parents_between(ends.old.point, new)
    if len(commits) <= _FEW_COMMITS:
        return {}
    own_line = release_line(repository, new)
    points = {}
    for release, commit in _first_releases(repository):
        if own_line is None or release < own_line:
            base = repository.git("merge-base", commit, new, with_exceptions=False)
            if base in commits and base != new:
                points[str(release)] = base
    return points


def guess_ends(tester: Tester, ends: Ends) -> tuple[str, str]:
    """Bisect the releases inside the range. Return the two commits between which they put the change."""
    old = ends.old.point
    new = ends.new.point
    points = tester.history.branch_points
    if not points:
        return old, new
    machines = tester.history.machines
    releases = Releases(find_interpreter(machines.python), announce=machines.listener.say)
    history = ReleaseHistory(machines, releases, [Version(release) for release in points])
    chain = Graph({child: [parent] for parent, child in itertools.pairwise([old, *points, new])})
    suspects = Bisection(Tester(history, tester.question, tester.logbook), ends.fixed).narrow(chain)
    [before] = chain.parents[suspects[0]]
    return points.get(before, old), points.get(suspects[-1], new)


def _first_releases(repository: Repository) -> Iterator[tuple[Version, str]]:
    """Yield the first release of each series that the clone knows, with a commit of its branch."""
    lines = set(_LINE.findall(repository.git("for-each-ref", "--format=%(refname)")))
    for release in sorted(filter(None, (release_named(f"{line}.0") for line in lines))):
        if commit := tagged(repository, release) or branch_tip(repository, release):
            yield release, commit
