"""Released wheels as a history."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from packaging.version import Version

from triton_repro.bisect.search import Graph
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.releases import Releases, parse_version
from triton_repro.toolchains.sources import Release


class ReleaseHistory:
    noun = "release"

    def __init__(self, package: str, settings: Settings, listener: Listener) -> None:
        self._releases = Releases(find_interpreter(settings.python), package, listener.say)
        listener.working("Asking pip for the releases")
        self._versions = self._releases.cached()
        try:
            self._versions = sorted({*self._releases.offered(), *self._versions})  # as pip spells them
        except ReproError as error:
            if not self._versions:
                raise
            listener.say(f"{error.cause}\nGoing on with the releases in the cache.")

    def between(self, first: str | None = None, last: str | None = None) -> list[str]:
        """Ends included; a missing end is open."""
        low = Version(self._find(first)) if first else self._versions[0]
        high = Version(self._find(last)) if last else self._versions[-1]
        if low > high:
            raise ReproError(f"{low} is newer than {high}. Put the older release first: {high}..{low}.")
        return [str(version) for version in self._versions if low <= version <= high]

    def ends(self, old: str, new: str) -> tuple[str, str]:
        releases = self.between(old, new)
        if len(releases) == 1:
            raise ReproError(f"{old} and {new} are the same release. Give two that behave differently.")
        return releases[0], releases[-1]

    def _find(self, text: str) -> str:
        try:
            wanted = parse_version(text)
        except ReproError as error:
            raise ReproError(f"{error}\nFor commits, tags and branches, add --repo PATH.") from None
        if wanted in self._versions:
            return str(self._versions[self._versions.index(wanted)])
        nightly = " For a nightly, add --repo PATH." if wanted.local else ""
        choices = ", ".join(map(str, self._versions))
        raise ReproError(
            f"pip has no {self._releases.package} {text} for this Python. Choose from: {choices}.{nightly}"
        )

    def graph(self, old: str, new: str) -> Graph:
        return Graph({child: [parent] for parent, child in itertools.pairwise(self.between(old, new))})

    def label(self, point: str) -> str:
        return point

    def compiler(self, point: str) -> Release:
        return Release(point, self._releases.package)

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        cached = self._releases.cached()
        return {point: None for point in points if Version(point) in cached}

    def warm(self, points: Iterable[str]) -> set[str]:
        return set()

    def note_build(self, build: Build) -> None:
        """Releases are never built."""

    @contextlib.contextmanager
    def open_toolchain(self, point: str) -> Iterator[Toolchain]:
        yield self._releases.toolchain(point)
