"""Which releases hold a commit. Release branches take fixes by cherry-pick, and drop regressions by revert."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from triton_repro.bisect.picks import Change, changes_beside, link
from triton_repro.toolchains.repository import Repository

_RELEASE_TAG = re.compile(r"v?\d+\.\d+(?:\.\d+)?")
_RELEASE_REF = re.compile(r"(?:^refs/tags/v?|/release/v?)(\d+\.\d+)(?:\.(?:\d+|x))?$")

# Whether the wheel of a release tag behaves as the commit does; None where that cannot be told.
WheelCheck = Callable[[str], bool | None]


@dataclass(frozen=True)
class Shipped:
    tag: str
    commit: str  # the commit itself, or its cherry-pick or reland
    sure: bool = True  # of this tag, and of every earlier one


@dataclass(frozen=True)
class _Held:
    """What has become of a commit's change at one tip."""

    carrier: str | None  # the last commit that brought it
    is_there: bool
    sure: bool


@dataclass(frozen=True)
class _Relative:
    """A commit, or a pick, revert or reland of it."""

    change: Change
    brings_it: bool  # or else it takes the change out
    sure: bool  # that it is a relative


def release_of(tag: str) -> Version | None:
    """Return the release that a tag names, if it names one."""
    return Version(tag) if _RELEASE_TAG.fullmatch(tag) else None


def release_line(repository: Repository, commit: str) -> Version | None:
    """Return 3.2 for a commit that only the branch or the tags of 3.2 have."""
    refs = repository.git("for-each-ref", "--format=%(refname)", "--contains", commit).split()
    lines = {found[1] for found in map(_RELEASE_REF.search, refs) if found}
    on_main = any(ref.endswith(("/main", "/master")) for ref in refs)
    return Version(lines.pop()) if len(lines) == 1 and not on_main else None


def first_release(repository: Repository, commit: str, try_wheel: WheelCheck = lambda _: None) -> Shipped | None:
    """Return the first release that holds the commit. The wheel decides where the history leaves a doubt."""
    all_sure = True
    tags = filter(release_of, repository.git("tag", "--list", "--no-column").split())
    for tag in sorted(tags, key=Version):
        held = _follow(repository, commit, repository.resolve(f"refs/tags/{tag}"))
        all_sure = all_sure and held.sure
        in_the_wheel = None if held.sure else try_wheel(tag)
        is_there = held.is_there if in_the_wheel is None else in_the_wheel
        if is_there and held.carrier:
            return Shipped(tag, held.carrier, all_sure)
    return None


def first_tag_after(repository: Repository, commit: str) -> Shipped | None:
    """Return the first release whose history has the commit. No file is read, so picks and reverts are missed."""
    tags = list(filter(release_of, repository.git("tag", "--no-column", "--contains", commit).split()))
    return Shipped(min(tags, key=Version), commit, sure=False) if tags else None


def copy_of(repository: Repository, commit: str, tip: str) -> str | None:
    """Return the commit's cherry-pick, or what it is a cherry-pick of, among those that only `tip` has."""
    own, *others = changes_beside(repository, commit, tip)
    unsure = None
    for other in others:
        found = link(other, own) or link(own, other)
        if found is None or found.undoes:
            continue
        if found.sure:
            return other.sha
        unsure = unsure or other.sha
    return unsure


def _follow(repository: Repository, commit: str, tip: str) -> _Held:
    """Follow a commit through its picks, reverts and relands, up to `tip`."""
    own, *others = changes_beside(repository, commit, tip)
    is_ancestor = repository.is_ancestor(commit, tip)
    held = _Held(commit if is_ancestor else None, is_there=is_ancestor, sure=True)
    family = [_Relative(own, brings_it=True, sure=True)]
    for change in others:
        relative = _as_a_relative(change, family)
        if relative is None:
            continue
        arrives = relative.brings_it and not held.is_there
        leaves = held.is_there and not relative.brings_it
        if relative.sure or arrives or leaves:  # a doubtful one counts only if it would change the answer
            family.append(relative)
            held = _Held(change.sha if arrives else held.carrier, relative.brings_it, relative.sure)
    return held


def _as_a_relative(change: Change, family: Sequence[_Relative]) -> _Relative | None:
    """Link `change` to the latest member that it surely repeats or undoes, or else to the latest that it may."""
    relatives = [
        _Relative(change, brings_it=member.brings_it != found.undoes, sure=member.sure and found.sure)
        for member in reversed(family)
        if (found := link(change, member.change))
    ]
    return max(relatives, key=lambda relative: relative.sure, default=None)
