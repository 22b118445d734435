"""Finds upstream's wheels for a range of commits: the releases at its ends, and the nightlies between them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.version import Version

from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.history import Wheel
from triton_repro.bisect.placing import branch_tip, in_full, tagged, with_the_files_of
from triton_repro.bisect.release_tags import release_of
from triton_repro.bisect.trial import Machines
from triton_repro.model.bisect import ReleaseWithoutTag
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.nightlies import NoNightlies, nightly_index, nightly_versions, place_nightlies
from triton_repro.toolchains.releases import OLDEST_SUPPORTED
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import Release
from triton_repro.toolchains.upstream import open_upstream, upstream_url

_UPSTREAM_ON_GITHUB = re.compile(r"\bgithub\.com[:/](?:triton-lang|openai)/triton(?:\.git)?/?$", re.IGNORECASE)


def release_named(name: str) -> Version | None:
    """Return the release that an end names, if it is one that we can run."""
    release = release_of(name)
    return release if release and release >= OLDEST_SUPPORTED else None


def with_releases_placed(history: CommitHistory, old: str, new: str, *, by_their_wheels: bool) -> CommitHistory:
    """Find a commit for each end that is a release with no tag in the clone.

    Where several fit, the range is made as wide as they allow, so that it cannot miss the culprit.
    """
    placed = []
    for name, which in ((old, 0), (new, -1)):
        release = release_named(name)
        if release is None or tagged(history.clone, release):
            continue
        if tip := branch_tip(history.clone, release):
            fitting = _commits_like_the_wheel(history, release, tip) if by_their_wheels else []
            placed.append(ReleaseWithoutTag(name, fitting[which] if fitting else tip, has_its_files=bool(fitting)))
    return replace(history, placed=placed)


def find_wheels(history: CommitHistory, old: str, new: str, nightlies: Sequence[str]) -> dict[str, Wheel]:
    """Return the wheels by commit, those before the range too, or none if the range itself has none."""
    wheels: dict[str, Wheel] = {}
    first = history.resolve(old)
    last = history.resolve(new)
    if nightlies:
        commits = history.clone.git("rev-list", first, last, "--").split()
        for nightly in place_nightlies(nightlies, commits, history.options.cache_limit):
            wheels[nightly.commit] = nightly
    for name in (old, new):
        if release := release_named(name):
            wheels[history.resolve(name)] = Release(in_full(release))
    in_the_range = [first, *history.clone.parents_between(first, last)]
    return {} if wheels.keys().isdisjoint(in_the_range) else wheels


def are_upstreams(repository: Repository, commits: Sequence[str], listener: Listener) -> bool:
    """Tell whether commits of the user's repository are upstream's own. If they may be a fork's, say so."""
    if all(_is_on_upstreams_remote(repository, commit) for commit in commits):
        return True
    try:
        with open_upstream(listener) as upstream:
            # Asked for one commit by name, git would fetch it, and GitHub also serves those of forks.
            known = set(upstream.git("rev-list", "--branches", "--tags", "--").split())
    except ReproError as error:
        listener.say(f"{error.cause}\nSo {repository.path} may be a fork, and none of upstream's wheels is used.")
        return False
    if foreign := [commit for commit in commits if commit not in known]:
        listener.say(f"Upstream does not have {foreign[0][:10]}, so none of its wheels is used.")
    return not foreign


def _is_on_upstreams_remote(repository: Repository, commit: str) -> bool:
    branches = [f"refs/remotes/{remote}" for remote in _upstreams_remotes(repository)]
    return bool(branches and repository.git("for-each-ref", "--count=1", "--contains", commit, *branches))


def _upstreams_remotes(repository: Repository) -> Iterable[str]:
    for remote in repository.git("remote").split():
        url = repository.git("config", "--get", f"remote.{remote}.url", with_exceptions=False)
        if url == upstream_url() or _UPSTREAM_ON_GITHUB.search(url):
            yield remote


def nightlies_for(machines: Machines) -> list[str]:
    """Return the versions of all nightlies. A bisect can do without them, so trouble is only reported."""
    if nightly_index() is None:
        return []
    try:
        return nightly_versions(find_interpreter(machines.python), machines.listener)
    except NoNightlies as error:
        machines.listener.say(f"{error.cause} Going on without nightlies.")
        return []


def _commits_like_the_wheel(history: CommitHistory, release: Version, tip: str) -> list[str]:
    machines = history.machines
    with Release(str(release)).open(find_interpreter(machines.python), machines.listener) as opened:
        return with_the_files_of(history.clone, tip, opened.toolchain.folders[0]) if opened.toolchain else []
