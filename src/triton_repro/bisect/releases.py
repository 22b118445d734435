"""Released wheels as a history."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from packaging.version import Version

from triton_repro.bisect.history import History
from triton_repro.bisect.search import Graph
from triton_repro.bisect.trial import Machines
from triton_repro.model.errors import ReproError
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.releases import Releases, parse_version, release_order
from triton_repro.toolchains.sources import Release


@dataclass(frozen=True)
class ReleaseHistory(History):
    releases: Releases
    versions: Sequence[Version]  # oldest first
    noun: ClassVar[str] = "release"

    @classmethod
    def of(cls, package: str, machines: Machines) -> ReleaseHistory:
        """List the releases of a distribution. Where the index is out of reach, those in the cache will do."""
        listener = machines.listener
        releases = Releases(find_interpreter(machines.python), package, listener.say)
        listener.working("Asking pip for the releases")
        versions = releases.cached()
        try:
            versions = sorted({*releases.offered(), *versions})  # as pip spells them
        except ReproError as error:
            if not versions:
                raise
            listener.say(f"{error.cause}\nGoing on with the releases in the cache.")
        return cls(machines, releases, versions)

    def between(self, first: str | None = None, last: str | None = None) -> list[str]:
        """Return the releases from `first` to `last`, both included. A missing end is open."""
        low = self._find(first) if first else self.versions[0]
        high = self._find(last) if last else self.versions[-1]
        if low > high:
            raise ReproError(f"{low} is newer than {high}. Put the older release first: {high}..{low}.")
        return [str(version) for version in self.versions if low <= version <= high]

    def resolve_ends(self, old: str, new: str) -> tuple[str, str]:
        releases = self.between(old, new)
        if len(releases) == 1:
            raise ReproError(f"{old} and {new} are the same release. Give two that behave differently.")
        return releases[0], releases[-1]

    def graph(self, old: str, new: str) -> Graph:
        return Graph({child: [parent] for parent, child in itertools.pairwise(self.between(old, new))})

    def triton_at(self, point: str) -> Release:
        return Release(point, self.releases.package)

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        cached = self.releases.cached()
        return {point: None for point in points if release_order(point) in cached}

    def _find(self, text: str) -> Version:
        """Return the release that `text` names, as pip spells it."""
        try:
            wanted = parse_version(text)
        except ReproError as error:
            raise ReproError(f"{error}\nFor commits, tags and branches, use `repro bisect --commits`.") from None
        if wanted in self.versions:
            return self.versions[self.versions.index(wanted)]
        nightly = " For a nightly, use `repro bisect --commits`." if wanted.local else ""
        choices = ", ".join(map(str, self.versions))
        raise ReproError(f"pip has no {self.releases.package} {text} for this Python. Choose from: {choices}.{nightly}")
