"""Built commits, kept in the cache between runs. A folder counts only once its record is written."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO

import msgspec

from triton_repro.model.errors import Inconclusive
from triton_repro.model.settings import Listener
from triton_repro.system.cache import (
    cache_root,
    discard,
    disk_usage,
    last_used,
    lock_file,
    read_record,
    remove_unless_locked,
)
from triton_repro.system.files import write_atomically
from triton_repro.system.own_code import code_digest
from triton_repro.toolchains.checkout import Checkout, CheckoutFailed, Origin, open_checkout
from triton_repro.toolchains.objects import cmake_folders
from triton_repro.toolchains.recipes import BuildFailed, Recipe
from triton_repro.toolchains.sources import installed_path, vendor_of

DEFAULT_LIMIT = 20 << 30  # a build of Triton takes up to 1 GiB, and a bisect needs about 12
BUILD_FOLDERS = "[0-9a-f]" * 40 + "*-" + "[0-9a-f]" * 12  # a commit and a recipe
TOOL = "triton-opt"
_RECORD = "build.json"


@dataclass(frozen=True)
class Commit:
    """All that a machine needs to build one."""

    sha: str
    subject: str
    origin: Origin
    command: str | None
    native_key: str | None  # commits with one key have the same library; None where the build is not ours to know
    retry_failed: bool = False
    cache_limit: int = DEFAULT_LIMIT
    lean: bool = False
    with_tool: bool = False  # whether to keep its triton-opt, which is as large as its library


@dataclass(frozen=True)
class Build:
    sha: str
    subject: str
    recipe_key: str
    native_key: str | None
    seconds: float = 0.0
    error: str | None = None
    lasting: bool = True  # False for a failure that is the machine's, and that the next run tries again
    reused: bool = False  # it has the library of another build
    copied: tuple[str, ...] = ()  # the installed files that are plain copies from the checkout
    with_tool: bool = False
    made_by: str = ""  # the digest of our code

    @property
    def is_final(self) -> bool:
        """Whether another try would end alike. A build that failed may work once our own code has changed."""
        return self.lasting and (self.error is None or self.made_by == code_digest())

    @property
    def folder(self) -> Path:
        return builds_folder() / f"{self.sha}-{self.recipe_key}"

    @property
    def site(self) -> Path:
        return self.folder / "site"

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    @property
    def tool(self) -> Path:
        return self.folder / TOOL


def builds_folder() -> Path:
    return cache_root() / "builds"


def read_build(folder: Path) -> Build | None:
    build = read_record(folder / _RECORD, lambda record: msgspec.convert(record, Build))
    return build if build and (build.error or (build.site / "triton" / "__init__.py").is_file()) else None


def kept_builds(recipe_key: str) -> list[Build]:
    """Those that need not be made again, failed ones included."""
    builds = map(read_build, sorted(builds_folder().glob(f"[!.]*-{recipe_key}")))
    return [build for build in builds if build and build.is_final]


@contextlib.contextmanager
def open_build(commit: Commit, python: str, listener: Listener) -> Iterator[tuple[Build, bool]]:
    """The commit's build, and whether it was made just now. No other run removes it while it is open."""
    recipe = Recipe(python, commit.command, commit.lean)
    blank = Build(commit.sha, commit.subject, recipe.key, commit.native_key, with_tool=commit.with_tool)
    with contextlib.ExitStack() as stack:
        try:
            hold = stack.enter_context(_share(blank.folder))
            build, fresh = _usable(blank, commit), False
            if build is None:
                fcntl.flock(hold, fcntl.LOCK_EX)
                build = _usable(blank, commit)  # another run may have made it while we waited
                if build is None:
                    build, fresh = _make(blank, commit, recipe, listener), True
                fcntl.flock(hold, fcntl.LOCK_SH)
            os.utime(build.folder)
        except CheckoutFailed as error:
            raise Inconclusive(
                f"Cannot check out {commit.sha[:10]} in {cache_root()}: {error}\n"
                "Check the free disk space, and the repository with `git fsck`."
            ) from None
        except OSError as error:
            raise Inconclusive(
                f"Cannot build {commit.sha[:10]} in {cache_root()}: {error}\n"
                "Free some space with `repro cache prune`, or set REPRO_CACHE_DIR to a writable folder."
            ) from None
        if fresh:
            prune_builds(commit.cache_limit)
        yield build, fresh


def forget_failures(commits: Iterable[str]) -> None:
    """They were the machine's. Their logs stay."""
    for sha in commits:
        for build in map(read_build, builds_folder().glob(f"{sha}-*")):
            if build and build.error:
                _record(replace(build, lasting=False))


def prune_builds(limit: int) -> None:
    """Removes the least recently used until the rest fit."""
    counted: set[int] = set()
    total = 0
    for folder in sorted(builds_folder().glob(BUILD_FOLDERS), key=last_used, reverse=True):
        total += disk_usage(folder, counted)
        build = read_build(folder)
        worth_its_size = limit and build and build.error  # a log is small, and spares a whole build
        if (total > limit or build is None) and not worth_its_size:
            remove_unless_locked(folder)


@contextlib.contextmanager
def _share(folder: Path) -> Iterator[IO[str]]:
    """The cache's lock, as a reader: any number of runs can use one build."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock_file(folder).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield file


def _usable(blank: Build, commit: Commit) -> Build | None:
    build = read_build(blank.folder)
    if build is None or not build.is_final or (build.error and commit.retry_failed):
        return None
    return None if commit.with_tool and not build.with_tool else build


def _record(build: Build) -> None:
    write_atomically(build.folder / _RECORD, json.dumps(asdict(build)).encode())


def _make(build: Build, commit: Commit, recipe: Recipe, listener: Listener) -> Build:
    started, activity = time.monotonic(), f"Building {commit.sha[:10]}"
    if not _donors(build):
        recipe.check_machine()
    discard(build.folder)
    build.folder.mkdir()
    build.log.touch()
    with open_checkout(commit.origin, recipe.key) as checkout:
        listener.working(activity)
        checkout.switch_to(commit.sha)
        try:
            if _link_library(build):
                build = replace(build, reused=True)
                _copy_python(checkout, build.site)
            else:
                build.site.mkdir()
                recipe.build(checkout, build.site, build.log, lambda detail: listener.working(activity, detail))
                for folder in cmake_folders(checkout) if build.with_tool else ():
                    if (folder / "bin" / TOOL).is_file():
                        shutil.copy(folder / "bin" / TOOL, build.tool)
            if build.native_key:
                build = replace(build, copied=tuple(filter(None, map(installed_path, checkout.files()))))
        except (OSError, KeyboardInterrupt):
            shutil.rmtree(build.site, ignore_errors=True)
            raise
        except BuildFailed as failed:
            build = replace(build, error=str(failed), lasting=failed.lasting)
            shutil.rmtree(build.site, ignore_errors=True)
    build = replace(build, seconds=time.monotonic() - started, made_by=code_digest())
    _record(build)
    return build


def _donors(build: Build) -> list[Build]:
    """The builds of the same native sources, with all that this one is to have."""
    others = kept_builds(build.recipe_key) if build.native_key else []
    alike = (other for other in others if other.native_key == build.native_key and other.sha != build.sha)
    return [other for other in alike if not other.error and (other.with_tool or not build.with_tool)]


def _link_library(build: Build) -> bool:
    """Takes all but the Python from a build of the same native sources, if there is one."""
    for donor in _donors(build):
        with _share(donor.folder):
            if read_build(donor.folder):
                shutil.copytree(donor.site, build.site, symlinks=True, copy_function=_link_or_copy)
                for path in donor.copied:
                    (build.site / path).unlink(missing_ok=True)
                if build.with_tool and donor.tool.exists():
                    _link_or_copy(str(donor.tool), str(build.tool))
                build.log.write_text(f"The native sources are those of {donor.sha}, whose library is reused.\n")
                return True
    return False


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _copy_python(checkout: Checkout, site: Path) -> None:
    for path in checkout.files():
        place, vendor = installed_path(path), vendor_of(path)
        built = vendor is None or (site / "triton" / "backends" / vendor).is_dir()
        if place and place.startswith("triton/profiler/"):
            built = (site / "triton" / "profiler").is_dir()
        if place and built and (checkout.tree / path).is_file():
            (site / place).parent.mkdir(parents=True, exist_ok=True)
            (site / place).unlink(missing_ok=True)  # it may be a link to the other build's file
            shutil.copyfile(checkout.tree / path, site / place)
    # An empty folder would still import, as a package with nothing in it.
    for folder in sorted(site.glob("triton/**/"), reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
