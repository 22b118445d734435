"""The cached releases around a runner's own Triton."""

import contextlib
import functools

from packaging.version import InvalidVersion, Version

from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import TritonInfo
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.toolchains.releases import Releases


class NearbyReleases:
    def __init__(self, runner: Runner, context: Context, triton: TritonInfo | None = None) -> None:
        self._runner, self._context, self._triton = runner, context, triton or runner.triton
        self._releases = Releases.of(runner.toolchain, self._triton, context.listener.say)
        self._runner_for = functools.cache(lambda version: runner_under(self.variation(version), runner, context))

    @property
    def current(self) -> Version | None:
        try:
            return Version(Version(self._triton.version).public)
        except InvalidVersion:
            return None

    def others(self) -> list[Version]:
        """All that are cached, oldest first. A fork has only its own."""
        try:
            return [version for version in self._releases.cached() if version != self.current] if self.current else []
        except ReproError:
            return []

    def sides(self) -> tuple[list[Version], list[Version]]:
        """The newer and the older ones at which a bisect would end, or that a maintainer would try; nearest first.

        Those are the next and the newest; and the one before, the last of an earlier series, and the oldest.
        """
        others, ours = self.others(), Version(self.current.base_version if self.current else "0")
        newer, older = [each for each in others if each > ours], [each for each in others if each < ours]
        earlier_series = [each for each in older if each.release[:2] != ours.release[:2]]
        return sorted({*newer[:1], *newer[-1:]}), sorted({*older[-1:], *earlier_series[-1:], *older[:1]}, reverse=True)

    def nearest(self) -> list[Variation]:
        """The next newer and the next older."""
        return [self.variation(version) for side in self.sides() for version in side[:1]]

    def variation(self, version: Version) -> Variation:
        return Variation(Place.RELEASE, self._releases.package, str(version))

    def runner(self, version: Version) -> Runner:
        """Its server starts with the first call, and stays."""
        return self._runner_for(version)

    def start(self, version: Version) -> Runner | None:
        with contextlib.suppress(ReproError):
            return self.runner(version)
        return None
