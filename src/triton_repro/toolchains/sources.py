"""Where a Triton comes from: the interpreter's own, a folder, a release, or a commit that we build.

A *source* turns a name into a *reference*, and a reference opens a Toolchain. A new source is one class that does
both, and one row in `choose.SOURCES`. To be bisected, it also needs a `History` in bisect/.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.build_errors import BuildError, Unbuilt
from triton_repro.toolchains.builds import Build, Commit, open_build
from triton_repro.toolchains.nightly_cache import prune_nightlies
from triton_repro.toolchains.releases import Releases, parse_version


class TritonSource(Protocol):
    def resolve(self, name: str | None) -> TritonRef | None:
        """Return the Triton that `name` means here, or None if it is not this source's. Nothing is fetched yet."""


class TritonRef(Protocol):
    """One Triton that may not be on this machine yet. It is plain data, so it can be sent to a cluster's worker."""

    is_built: ClassVar[bool]  # opening it may take hours, and another run may remove it once it is closed

    def open(self, python: str, listener: Listener) -> contextlib.AbstractContextManager[Opened]:
        """Fetch or build it for the interpreter `python`, unless the cache has it."""


@dataclass(frozen=True)
class Opened:
    """A Triton on this machine, or the reason why it is not to be had. A search goes on without such a one."""

    toolchain: Toolchain | None
    reason: str = ""
    build: Build | None = None
    built_now: bool = False
    fetched_now: bool = False

    @property
    def new_build(self) -> Build | None:
        """Return the build if it was compiled just now. One that took another's library costs nothing."""
        return self.build if self.build and self.built_now and not self.build.reused else None

    @property
    def build_error(self) -> BuildError | None:
        if self.build and self.build.error:
            return BuildError.read(self.build.error, self.build.log)
        return None

    def require(self, name: str) -> Toolchain:
        """Return the toolchain, or raise the reason why the Triton called `name` has none."""
        if self.toolchain:
            return self.toolchain
        if error := self.build_error:
            raise Unbuilt(name, error, "Fix the build, and run this again.")
        raise ReproError(self.reason)


@dataclass(frozen=True)
class Installed:
    """The Triton that the interpreter imports by itself."""

    is_built: ClassVar[bool] = False

    @classmethod
    def resolve(cls, name: str | None) -> Installed | None:
        return cls() if name is None else None

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        yield Opened(Toolchain(python))


@dataclass(frozen=True)
class Folder:
    """A folder that holds a `triton` package."""

    path: Path
    is_built: ClassVar[bool] = False

    @classmethod
    def resolve(cls, name: str | None) -> Folder | None:
        """Accept that folder, the package itself, or the root of a Triton checkout."""
        if name is None:
            return None
        path = Path(name).expanduser().absolute()
        candidates = [path, path / "python"]
        if path.name == "triton":
            candidates.append(path.parent)
        for folder in candidates:
            if (folder / "triton" / "__init__.py").is_file():
                return cls(folder)
        return None

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        yield Opened(Releases(python, announce=listener.say).toolchain_in(self.path))


@dataclass(frozen=True)
class Release:
    """A wheel of pip's index."""

    version: str
    package: str = "triton"
    is_built: ClassVar[bool] = False

    @classmethod
    def resolve(cls, name: str | None) -> Release | None:
        return cls(name) if name and re.fullmatch(r"v?\d[\w.+-]*", name) else None

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        releases = Releases(python, self.package, listener.say)
        try:
            was_cached = parse_version(self.version) in releases.cached()
            opened = Opened(releases.toolchain(self.version), fetched_now=not was_cached)
        except ReproError as error:
            opened = Opened(None, str(error))
        yield opened


@dataclass(frozen=True)
class BuiltCommit:
    """A commit, built from its sources."""

    commit: Commit
    is_built: ClassVar[bool] = True

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        with open_build(self.commit, python, listener) as (build, built_now):
            if built_now:
                prune_nightlies(self.commit.cache_limit)
            toolchain = None if build.error else Releases(python, announce=listener.say).toolchain_in(build.site)
            yield Opened(toolchain, build.error or "", build, built_now)
