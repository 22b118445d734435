"""Groups the failures of a scan by bug, and not by test."""

import collections
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.kinds import compare, kind_of
from triton_repro.scan.column import Column
from triton_repro.scan.hits import Hit
from triton_repro.scan.novelty import Age, hits_with_age

_QUOTED = re.compile(r"'[^']*'")


@dataclass(frozen=True)
class Group:
    """The hits that are one problem."""

    hits: Sequence[tuple[Hit, Age]]

    @property
    def failure(self) -> Failure:
        first, _ = self.hits[0]
        return first.failure

    def has(self, wanted: Age) -> bool:
        return any(age is wanted for _, age in self.hits)


def group_failures(columns: Sequence[Column]) -> list[Group]:
    """Return the groups: new ones first, then those with more tests. The first Triton's columns must come first."""
    members: dict[Hit, list[tuple[Hit, Age]]] = {}  # by the first hit of each group, which leads it
    leaders_by_scope: dict[Hashable, list[Hit]] = collections.defaultdict(list)
    leader_by_compile: dict[Hashable, Hit] = {}
    for column in columns:
        for hit, age in hits_with_age(column):
            same_compile = column.recording.target, hit.compile.identity, hit.is_condition
            leaders = leaders_by_scope[_scope(hit, age)]
            leader = _find_leader(hit, leader_by_compile.get(same_compile), leaders)
            if leader is None:
                leader = hit
                leaders.append(hit)
            members.setdefault(leader, []).append((hit, age))
            leader_by_compile.setdefault(same_compile, leader)
    groups = [Group(members[leader]) for leaders in leaders_by_scope.values() for leader in leaders]
    return sorted(groups, key=_rank)


def _scope(hit: Hit, age: Age) -> Hashable:
    """Return what the hits of one problem must share, however alike their failures are."""
    if kind_of(hit.failure).is_a_property:
        return hit.compile.full_kernel_name, age  # so one more config that is too large is not lost among old ones
    if _says_nothing_of_its_cause(hit):
        return hit.compile.full_kernel_name
    return None


def _says_nothing_of_its_cause(hit: Hit) -> bool:
    """Return whether it is a hang, a crash with no message and no stack, or a kernel's own mistake or assertion."""
    failure = hit.failure
    if (failure.generic or not failure.message) and failure.frame is None:
        return True
    chain = hit.column.outcomes[hit.key].facts.exception
    if chain and "NameError" in chain[0].types:
        return True
    return any("CompileTimeAssertionFailure" in raised.types for raised in chain)


def _find_leader(hit: Hit, of_same_compile: Hit | None, leaders: Sequence[Hit]) -> Hit | None:
    """Find the group that `hit` belongs to."""
    # Between releases a crash may move a little. If the compile is the same too, that settles the doubt.
    if of_same_compile and _may_be_the_same(hit.failure, of_same_compile.failure):
        return of_same_compile
    return next((leader for leader in leaders if _is_the_same_bug(leader, hit)), None)


def _may_be_the_same(failure: Failure, other: Failure) -> bool:
    return failure.kind is other.kind and compare(failure, other) is not Verdict.OTHER


def _is_the_same_bug(leader: Hit, hit: Hit) -> bool:
    if compare(leader.failure, hit.failure) is Verdict.SAME:
        return True
    # ptxas quotes the operands of the instruction that it refuses, and one kernel's tests go through them all.
    return (
        leader.failure.kind is hit.failure.kind is Kind.PTXAS
        and leader.compile.kernel == hit.compile.kernel
        and _QUOTED.sub("", leader.failure.signature) == _QUOTED.sub("", hit.failure.signature)
    )


def _rank(group: Group) -> tuple[bool, int]:
    tests = {hit.test for hit, _ in group.hits}
    return not group.has(Age.NEW), -len(tests)
