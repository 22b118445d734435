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
    """Finds the other releases that can be tried without a download, and starts a runner for each."""

    def __init__(self, runner: Runner, context: Context, triton: TritonInfo | None = None) -> None:
        self._triton = triton or runner.triton
        self._releases = Releases.of(runner.toolchain, self._triton, context.listener.say)
        self._runner_for = functools.cache(lambda version: runner_under(self.variation(version), runner, context))

    @property
    def current(self) -> Version | None:
        """Return the runner's own release, or None if its version is not that of a release."""
        try:
            return Version(Version(self._triton.version).public)
        except InvalidVersion:
            return None

    def others(self) -> list[Version]:
        """List the other cached releases of the same package, oldest first."""
        if self.current is None:
            return []
        try:
            return [version for version in self._releases.cached() if version != self.current]
        except ReproError:
            return []

    def sides(self) -> tuple[list[Version], list[Version]]:
        """Return the newer and the older releases that a maintainer would try, the nearest first.

        Those are the next and the newest; and the one before, the last of an earlier series, and the oldest.
        """
        others = self.others()
        ours = Version(self.current.base_version if self.current else "0")
        newer = [each for each in others if each > ours]
        older = [each for each in others if each < ours]
        earlier_series = [each for each in older if each.release[:2] != ours.release[:2]]
        return sorted({*newer[:1], *newer[-1:]}), sorted({*older[-1:], *earlier_series[-1:], *older[:1]}, reverse=True)

    def nearest(self) -> list[Variation]:
        """Return the next newer and the next older release."""
        return [self.variation(version) for side in self.sides() for version in side[:1]]

    def variation(self, version: Version) -> Variation:
        return Variation(Place.RELEASE, self._releases.package, str(version))

    def runner(self, version: Version) -> Runner:
        """Return the runner for a release. Its server starts with the first call, and stays."""
        return self._runner_for(version)

    def start(self, version: Version) -> Runner | None:
        """Return the runner for a release, or None if that cannot be had."""
        with contextlib.suppress(ReproError):
            return self.runner(version)
        return None
