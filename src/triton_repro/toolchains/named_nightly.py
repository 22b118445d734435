"""The source of Tritons behind `--triton nightly`, and behind `--triton` with the version of a nightly."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import MainCommit
from triton_repro.toolchains.nightlies import (
    Nightly,
    NoNightlies,
    hash_in,
    newest_nightly,
    nightly_versions,
    place_nightlies,
    require_index,
)
from triton_repro.toolchains.revisions import cache_limit
from triton_repro.toolchains.sources import Opened, Release
from triton_repro.toolchains.upstream import open_upstream

NEWEST = "nightly"


@dataclass(frozen=True)
class FoundNightly:
    wheel: Nightly
    commit: MainCommit


@dataclass(frozen=True)
class NamedNightly:
    """A name that may mean a nightly of main. torch's builds have such versions too, and are in pip's own index."""

    name: str
    is_built: ClassVar[bool] = False

    @classmethod
    def resolve(cls, name: str | None) -> NamedNightly | None:
        return cls(name) if name and (name == NEWEST or hash_in(name)) else None

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        found = self.find(python, listener)
        with (found.wheel if found else Release(self.name)).open(python, listener) as opened:
            yield opened

    def find(self, python: str, listener: Listener) -> FoundNightly | None:
        """Return the nightly, which is not fetched yet. Return None for a version that the nightly index lacks."""
        found = _newest(python, listener) if self.name == NEWEST else _of_version(self.name, python, listener)
        if found and found.commit.date:
            listener.say(f"{self.name} is commit {found.commit.hash[:10]} of main, from {found.commit.date}.")
        return found


def _newest(python: str, listener: Listener) -> FoundNightly:
    require_index()  # with none, the clone would be of no use
    with open_upstream(listener) as repository:
        wheel = replace(newest_nightly(repository, python, listener), cache_limit=cache_limit())
        return FoundNightly(wheel, MainCommit(wheel.version, wheel.commit, repository.date(wheel.commit)))


def _of_version(version: str, python: str, listener: Listener) -> FoundNightly | None:
    try:
        if version not in nightly_versions(python, listener):
            return None
    except NoNightlies:
        return None
    commit = MainCommit(version, str(hash_in(version)))
    with contextlib.suppress(ReproError), open_upstream(listener) as repository:  # the wheel can do without
        full_hash = repository.resolve(commit.hash)
        commit = MainCommit(version, full_hash, repository.date(full_hash))
    (wheel,) = place_nightlies([version], [commit.hash], cache_limit())
    return FoundNightly(wheel, commit)
