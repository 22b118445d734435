"""What a bisect searches: releases or commits. A *point* is one of them, by its version or its full hash."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from triton_repro.bisect.search import Graph
from triton_repro.bisect.trial import Machines
from triton_repro.model.bisect import Note
from triton_repro.model.errors import Inconclusive
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.build_errors import BuildError, Unbuilt
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.nightlies import Nightly
from triton_repro.toolchains.releases import Releases, parse_version
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import Release, TritonRef

FIX_THE_BUILD = "Fix the build and add --retry-failed, or move that end."

Wheel = Nightly | Release


@dataclass(frozen=True)
class End:
    point: str
    name: str  # as the user gave it


@dataclass(frozen=True)
class Ends:
    old: End
    new: End
    fixed: bool  # whether it is the old end that fails

    @property
    def bad(self) -> End:
        return self.old if self.fixed else self.new

    @property
    def good(self) -> End:
        return self.new if self.fixed else self.old


@dataclass(frozen=True)
class History(abc.ABC):
    """The Tritons of one source, in order. The defaults suit those that need no build."""

    machines: Machines
    wheels: Mapping[str, Wheel] = field(default_factory=dict, kw_only=True)  # by commit; each spares its build
    branch_points: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # of the releases inside the range
    may_build: bool = field(default=True, kw_only=True)
    noun: ClassVar[str]

    @abc.abstractmethod
    def resolve_ends(self, old: str, new: str) -> tuple[str, str]:
        """Return the points that the user's names mean. Raise all that can be known without a test."""

    @abc.abstractmethod
    def graph(self, old: str, new: str) -> Graph:
        """Return the points after `old`, up to `new`."""

    @abc.abstractmethod
    def triton_at(self, point: str) -> TritonRef:
        """Return the Triton of a point, in a form that any worker can open."""

    @abc.abstractmethod
    def cached_on(self, points: Iterable[str]) -> Mapping[str, str | None]:
        """Return the points that can be tested at once, each with the worker to ask, if that matters."""

    def fetched(self, points: Iterable[str]) -> set[str]:
        """Return those of the points with a wheel whose wheel needs no download."""
        if self.machines.workers.remote:
            return set()
        python = find_interpreter(self.machines.python)
        return {point for point in points if _is_fetched(self.wheels[point], python)}

    def explains_its_wheel(self, point: str, parents: Sequence[str]) -> bool:
        """Tell whether a commit's wheel is made as those of its parents are, and from other sources."""
        return False

    def native_key(self, commit: str) -> str | None:
        """Return what commits with the same library share, or None if that is not known."""
        return None

    def forget_failed_builds(self, points: Sequence[str]) -> None:  # noqa: B027 (as for note_build)
        """Have the builds of these points tried again in the next run."""

    def label(self, point: str) -> str:
        """Return a short name for a point."""
        return point

    @contextlib.contextmanager
    def open_toolchain(self, point: str) -> Iterator[Toolchain]:
        """Yield the Triton of a point, on this machine."""
        python = find_interpreter(self.machines.python)
        with self.triton_at(point).open(python, self.machines.listener) as opened:
            yield opened.require(self.label(point))

    @property
    def repository(self) -> Repository | None:
        """Return the repository, if the points are its commits."""
        return None

    @property
    def recipe_key(self) -> str | None:
        """Return the key under which answers are saved, if they cost enough to be worth it."""
        return None

    @property
    def is_lean(self) -> bool:
        """Tell whether its builds leave out what a failure may need."""
        return False

    @property
    def disputed(self) -> str | None:
        """Return the commit whose lean build disagreed with its wheel, if that is why the builds are full."""
        return None

    @property
    def retries_failed_builds(self) -> bool:
        return False

    @property
    def own_builds(self) -> int:
        """Return how many builds `open_toolchain` has made."""
        return 0

    @property
    def notes(self) -> Sequence[Note]:
        """Return what the result must say of how the Tritons were made."""
        return ()

    def warm(self, points: Iterable[str]) -> set[str]:
        """Return the points whose build can reuse the objects of the last one."""
        return set()

    def note_build(self, build: Build) -> None:  # noqa: B027 (a history with no builds has nothing to do)
        """Take note of a build that has just been made."""

    def refusal(self, errors: Mapping[End, BuildError]) -> Inconclusive:
        """Return the error for ends that do not build."""
        end, error = next(iter(errors.items()))
        return Unbuilt(end.name, error, FIX_THE_BUILD)


def _is_fetched(wheel: Wheel, python: str) -> bool:
    if isinstance(wheel, Nightly):
        return wheel.folder(python).is_dir()
    return parse_version(wheel.version) in Releases(python, wheel.package).cached()
