"""Ends on different branches. A release has commits of its own, so its outcome need not hold where it branched off.

The commit where the branches part is tested only if no later one has the older end's outcome. If the older end owes its
outcome to a commit of its own branch, the search goes on from that commit's cherry-pick, or from further back.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from triton_repro.bisect.bisection import Bisection, Edge
from triton_repro.bisect.release_tags import copy_of
from triton_repro.bisect.search import Side
from triton_repro.model.bisect import AfterTheTurn, BranchTurn, MayBeOlder
from triton_repro.toolchains.repository import Repository

# How many commits to go back at each step.
_PAST_A_BROKEN_BASE = (1, 2, 4, 8, 16)
_BEFORE_A_FAILING_BASE = (32, 128, 512)  # the last reaches the release before
_WHEELS_BEFORE_THE_BASE = (0, 4, 16)  # which to try, counted from the latest; the oldest within reach comes last


def find_across_branches(bisection: Bisection, repository: Repository, old: str, new: str) -> Edge:
    """Find the edge between two commits, of which the older need not be an ancestor of the newer."""
    if repository.is_ancestor(old, new):
        return bisection.find(old, new)
    bases = repository.merge_bases(old, new)
    if len(bases) == 1 and _is_not_needed(bisection, bases[0], new):
        return bisection.find(bases[0], new)
    if not bisection.may_build and not all(_needs_no_build(bisection, base) for base in bases):
        return _without_the_base(bisection, repository, bases[0] if len(bases) == 1 else old, new)
    bisection.history.machines.listener.say("The ends are on different branches. Testing the commit where they split.")
    bisection.need(*bases)
    base = next((base for base in bases if bisection.side(base) is not Side.OLD), None)
    if base is None:
        return bisection.find(bases[0] if len(bases) == 1 else old, new)
    if bisection.side(base) is Side.UNKNOWN:
        base = _go_back(bisection, repository, base, _PAST_A_BROKEN_BASE, until=(Side.OLD, Side.NEW)) or base
    if bisection.side(base) is not Side.NEW:
        return bisection.find(base, new)
    return _from_new_base(bisection, repository, base, old, new)


def _needs_no_build(bisection: Bisection, commit: str) -> bool:
    return commit in bisection.tester.verdicts or bool(bisection.tester.without_a_build([commit]))


def _is_not_needed(bisection: Bisection, base: str, new: str) -> bool:
    """Search on from a base that would cost a build. Tell whether a later commit has shown the old outcome."""
    if _needs_no_build(bisection, base):
        return False
    graph = bisection.history.graph(base, new)
    bisection.narrow(graph)
    return bisection.has_the_old_side(graph)


def _without_the_base(bisection: Bisection, repository: Repository, base: str, new: str) -> Edge:
    """Start at a wheel from before the base, which cannot be tested. With no such wheel, start at the base."""
    wheels = _wheels_up_to(bisection, repository, base, sum(_BEFORE_A_FAILING_BASE))
    oldest_new = None
    near = [wheels[index] for index in _WHEELS_BEFORE_THE_BASE if index < len(wheels)]
    for wheel in [*near, *wheels[-1:]]:
        bisection.need(wheel)
        if bisection.side(wheel) is Side.OLD:
            return bisection.find(wheel, new)
        if bisection.side(wheel) is Side.NEW:
            oldest_new = wheel
            if bisection.fixed:  # a failure from long before is not the one that the older end has
                break
    return Edge([oldest_new], notes=[MayBeOlder(oldest_new)]) if oldest_new else bisection.find(base, new)


def _wheels_up_to(bisection: Bisection, repository: Repository, commit: str, steps: int) -> list[str]:
    """Return those of a commit and the `steps` before it that have a wheel, the latest first."""
    if not bisection.history.wheels:
        return []
    line = repository.git("rev-list", "--first-parent", f"--max-count={steps + 1}", commit, "--").split()
    return [point for point in line if point in bisection.history.wheels]


def _from_new_base(bisection: Bisection, repository: Repository, base: str, old: str, new: str) -> Edge:
    """Go on from a base that has the new outcome. The old end then owes its own to a commit of its branch."""
    bisection.need(old)
    turn = replace(bisection, fixed=not bisection.fixed).find(base, old).culprit
    subject = repository.subject(turn) if turn else None

    copy = copy_of(repository, turn, new) if turn else None
    if copy and copy != new:
        bisection.need(copy)
        if bisection.side(copy) is Side.OLD:
            return bisection.find(copy, new).after(BranchTurn(base, turn, subject, AfterTheTurn.FROM_THE_COPY, copy))
    if bisection.fixed:
        return Edge([], notes=[BranchTurn(base, turn, subject, AfterTheTurn.NO_FIX)])
    if start := _go_back(bisection, repository, base, _BEFORE_A_FAILING_BASE, until=(Side.OLD,)):
        return bisection.find(start, base).after(BranchTurn(base, turn, subject, AfterTheTurn.FURTHER_BACK))
    return Edge([base], notes=[BranchTurn(base, turn, subject, AfterTheTurn.NO_GOOD_START)])


def _go_back(
    bisection: Bisection, repository: Repository, commit: str, strides: Sequence[int], until: Container[Side]
) -> str | None:
    """Test ever older commits, and return the first that is on one of the sides in `until`."""
    for stride in strides:
        error = bisection.tester.build_errors.get(commit)
        if error and error.lost_a_download:  # older commits get theirs from the same place
            break
        earlier = repository.earlier(commit, stride)
        if earlier is None:
            break
        commit = next(iter(_wheels_up_to(bisection, repository, earlier, stride)), earlier)
        bisection.need(commit)
        if bisection.side(commit) in until:
            return commit
    return None
