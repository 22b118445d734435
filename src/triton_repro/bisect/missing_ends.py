"""Finds the ends that the user left out, from a bundle's Triton and its table of releases.

Where the table shows no release without the failure, some more are tried, further and further away.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from triton_repro.bisect.release_tags import release_of
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import Purpose
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import Manifest, ReleaseRow
from triton_repro.toolchains.releases import package_of


@dataclass(frozen=True)
class Edge:
    old: str
    new: str
    is_a_fix: bool


@dataclass(frozen=True)
class _Place:
    """A Triton that has the failure, with the releases on either side, the nearest first."""

    name: str
    older: Sequence[Version]
    newer: Sequence[Version]

    def side(self, *, newer: bool) -> Sequence[Version]:
        return self.newer if newer else self.older


class Known:
    """What a bundle knows of its failure, and what the releases that are tried here add to that."""

    def __init__(
        self,
        manifest: Manifest,
        releases: Callable[[], ReleaseHistory],
        start_tester: Callable[[], Tester],
        *,
        trusts_the_table: bool,
    ) -> None:
        self._manifest = manifest
        self._releases = releases
        self._tester = functools.cache(start_tester)
        rows = manifest.releases if trusts_the_table else ()
        self._nightlies = manifest.nightlies if trusts_the_table else ()
        self._verdicts = {release: _verdict(row) for row in rows if (release := release_of(row.version))}

    def edge(self, *, only_a_fix: bool) -> Edge | None:
        """Return two Tritons between which the failure came, or else went. What needs no download comes first."""
        own = self._own_place
        sides = [True] if only_a_fix else [False, True]
        for newer in sides:
            if self._has_a_good_one(own.side(newer=newer)):
                return self._edge_from(own, newer=newer)
        if self._nightlies and _verdict(self._nightlies[-1]) is Verdict.OK:
            return Edge(self.last_failing(), self._nightlies[-1].version, is_a_fix=True)
        return next(filter(None, (self._edge_from(own, newer=newer) for newer in sides)), None)

    def good_release(self, bad: str, *, newer: bool) -> str | None:
        """Return a release without the failure, on one side of the end that has it."""
        release = release_of(bad)
        edge = self._edge_from(self._place_of(release) if release else self._own_place, newer=newer)
        if edge is None:
            return None
        return edge.new if newer else edge.old

    def failing_beyond(self, good: str, *, newer: bool) -> str | None:
        """Return the bundle's Triton, unless it is known to lie on the wrong side of the good end."""
        own = self._own_place
        release = release_of(good)
        return own.name if release is None or release in own.side(newer=not newer) else None

    def last_failing(self) -> str:
        """Return the newest release that has the failure, or the bundle's own Triton."""
        own = self._own_place
        failing = [release for release in own.newer if self._verdicts.get(release) is Verdict.SAME]
        return str(failing[-1]) if failing else own.name

    def describe(self) -> str:
        """List the verdicts, as in `3.5.1 other, 3.6.0 same`."""
        listed = [f"{release} {verdict.value}" for release, verdict in sorted(self._verdicts.items())]
        return ", ".join(listed) or f"{self._own_place.name} {Verdict.SAME.value}"

    def _has_a_good_one(self, releases: Sequence[Version]) -> bool:
        return any(self._verdicts.get(release) is Verdict.OK for release in releases)

    def _edge_from(self, start: _Place, *, newer: bool) -> Edge | None:
        """Walk away from a Triton that has the failure, up to the first release that lacks it."""
        side = start.side(newer=newer)
        to_try = [] if self._has_a_good_one(side) else _ever_further(side)
        bad = start.name
        for release in side:
            if release in to_try and release not in self._verdicts:
                self._try(release)
            verdict = self._verdicts.get(release)
            if verdict is Verdict.OK:
                return Edge(bad, str(release), is_a_fix=True) if newer else Edge(str(release), bad, is_a_fix=False)
            if verdict is Verdict.SAME:
                bad = str(release)
        return None

    def _try(self, release: Version) -> None:
        tester = self._tester()
        tester.ask([str(release)], Purpose.END)
        self._verdicts[release] = tester.verdicts[str(release)]

    def _place_of(self, release: Version) -> _Place:
        versions = self._releases().versions
        older = [each for each in reversed(versions) if each < release]
        return _Place(str(release), older, [each for each in versions if each > release])

    @functools.cached_property
    def _own_place(self) -> _Place:
        triton = self._manifest.triton
        package = package_of(triton.distribution)
        if package != self._releases().releases.package:
            raise ReproError(f"The bundle was made with {package}. Add --package {package}, or give both ends.")
        try:
            version = Version(triton.version)
        except InvalidVersion:
            raise ReproError("The bundle does not say which Triton fails. Give both ends: 3.2.0..3.6.0.") from None
        if triton.commit is None:
            return self._place_of(Version(version.base_version))
        # A release of the commit's own series may be older or newer. Main takes a number when that series branches off.
        series = version.release[:2]
        versions = self._releases().versions
        older = [each for each in versions if each.release[:2] < series]
        if self._manifest.is_of_a_nightly:
            older += [each for each in versions if each.release[:2] == series]
        return _Place(triton.version, older[::-1], [each for each in versions if each.release[:2] > series])


def _verdict(row: ReleaseRow) -> Verdict:
    """Return the verdict that a bisect would get for a row. The bundle's case speaks, and the original must agree."""
    if row.original in (Verdict.SAME, Verdict.OK) and row.original is not row.outcome:
        return Verdict.UNKNOWN
    return row.outcome


def _ever_further(releases: Sequence[Version]) -> list[Version]:
    """Return the first, second, fourth, eighth... and the last, since each may cost a download."""
    return [*(releases[2**step - 1] for step in range(len(releases).bit_length())), *releases[-1:]]
