"""Built commits, kept in the cache between runs. A folder counts only once its record is written."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from triton_repro.model.errors import Inconclusive
from triton_repro.model.settings import Listener
from triton_repro.system.cache import (
    Lock,
    cache_root,
    discard,
    disk_usage,
    last_used,
    read_record,
    remove_unless_locked,
)
from triton_repro.system.files import link_or_copy, write_atomically
from triton_repro.system.own_code import code_digest
from triton_repro.toolchains.checkout import Checkout, CheckoutFailed, Origin, open_checkout
from triton_repro.toolchains.file_roles import installed_path, vendor_of
from triton_repro.toolchains.lean.tricks import Needs
from triton_repro.toolchains.objects import cmake_folders
from triton_repro.toolchains.recipes import BuildFailed, Job, Recipe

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
    needs: Needs = field(default_factory=Needs)


@dataclass(frozen=True)
class Build:
    """The record of one build, which may have failed."""

    sha: str
    subject: str
    recipe_key: str
    native_key: str | None
    seconds: float = 0.0
    error: str | None = None
    lasting: bool = True  # False for a failure that is the machine's, and that the next run tries again
    reused: bool = False  # it has the library of another build
    is_first: bool = False  # its checkout was new, so it says little of how long the next one takes
    copied: tuple[str, ...] = ()  # the installed files that are plain copies from the checkout
    with_tool: bool = False
    made_by: str = ""  # the digest of our code

    @property
    def is_final(self) -> bool:
        """Tell whether another try would end alike. A build that failed may work once our own code has changed."""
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
    """Return the build in `folder`, failed or not. Return None if it is unfinished or damaged."""
    build = read_record(folder / _RECORD, lambda record: msgspec.convert(record, Build))
    if build is None or build.error:
        return build
    return build if (build.site / "triton" / "__init__.py").is_file() else None


def kept_builds(recipe_key: str) -> list[Build]:
    """Return the builds that need not be made again, failed ones included."""
    builds = map(read_build, sorted(builds_folder().glob(f"[!.]*-{recipe_key}")))
    return [build for build in builds if build and build.is_final]


@contextlib.contextmanager
def open_build(commit: Commit, python: str, listener: Listener) -> Iterator[tuple[Build, bool]]:
    """Yield the commit's build, and whether it was made just now. No other run removes it while it is open."""
    recipe = Recipe(python, commit.command, commit.lean, commit.needs)
    blank = Build(commit.sha, commit.subject, recipe.key, commit.native_key, with_tool=commit.with_tool)
    with contextlib.ExitStack() as stack:
        try:
            hold = stack.enter_context(Lock(blank.folder))
            hold.share()  # any number of runs can use one build
            build = _usable(blank, commit)
            built_now = False
            if build is None:
                hold.take()
                build = _usable(blank, commit)  # another run may have made it while we waited
                if build is None:
                    build = _make(blank, commit, recipe, listener)
                    built_now = True
                hold.share()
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
        if built_now:
            prune_builds(commit.cache_limit)
        yield build, built_now


def forget_failures(commits: Iterable[str]) -> None:
    """Have the failed builds of these commits tried again, since the machine was at fault. Their logs stay."""
    for sha in commits:
        for build in map(read_build, builds_folder().glob(f"{sha}-*")):
            if build and build.error:
                _record(replace(build, lasting=False))


def prune_builds(limit: int) -> None:
    """Remove the least recently used builds until the rest fit in `limit` bytes."""
    counted: set[int] = set()
    total = 0
    for folder in sorted(builds_folder().glob(BUILD_FOLDERS), key=last_used, reverse=True):
        total += disk_usage(folder, counted)
        build = read_build(folder)
        worth_its_size = limit and build and build.error  # a log is small, and spares a whole build
        if (total > limit or build is None) and not worth_its_size:
            remove_unless_locked(folder)


def _usable(blank: Build, commit: Commit) -> Build | None:
    """Return the cache's build of `commit`, unless it must be made again."""
    build = read_build(blank.folder)
    if build is None or not build.is_final:
        return None
    if build.error and commit.retry_failed:
        return None
    if commit.with_tool and not build.with_tool:
        return None
    return build


def _record(build: Build) -> None:
    write_atomically(build.folder / _RECORD, json.dumps(asdict(build)).encode())


def _make(build: Build, commit: Commit, recipe: Recipe, listener: Listener) -> Build:
    """Build `commit` into the folder of `build`, and record how that ended."""
    started = time.monotonic()
    if not _donors(build):
        recipe.check_machine()
    discard(build.folder)
    build.folder.mkdir()
    build.log.touch()
    with open_checkout(commit.origin, recipe.key) as checkout:
        listener.working(f"Building {commit.sha[:10]}")
        build = replace(build, is_first=not checkout.tree.exists())
        checkout.switch_to(commit.sha)
        try:
            build = _install(build, checkout, recipe, listener)
        except (OSError, KeyboardInterrupt):
            shutil.rmtree(build.site, ignore_errors=True)
            raise
        except BuildFailed as failed:
            build = replace(build, error=str(failed), lasting=failed.lasting)
            shutil.rmtree(build.site, ignore_errors=True)
    build = replace(build, seconds=time.monotonic() - started, made_by=code_digest())
    _record(build)
    return build


def _install(build: Build, checkout: Checkout, recipe: Recipe, listener: Listener) -> Build:
    """Fill the build's site, with the library of another build where that is the same."""
    if _link_library(build):
        build = replace(build, reused=True)
        _copy_python(checkout, build.site)
    else:
        build.site.mkdir()
        recipe.build(Job(checkout, build.site, build.log, listener, build.sha[:10], TOOL if build.with_tool else ""))
        if build.with_tool:
            _copy_tool(checkout, build.tool)
    if not build.native_key:
        return build
    places = map(installed_path, checkout.files())
    return replace(build, copied=tuple(place for place in places if place))


def _copy_tool(checkout: Checkout, destination: Path) -> None:
    for folder in cmake_folders(checkout):
        tool = folder / "bin" / TOOL
        if tool.is_file():
            shutil.copy(tool, destination)


def _donors(build: Build) -> list[Build]:
    """Return the builds of other commits that have the same native sources, and all that `build` is to have."""
    if not build.native_key:
        return []

    def fits(other: Build) -> bool:
        if other.error or other.sha == build.sha:
            return False
        return other.native_key == build.native_key and (other.with_tool or not build.with_tool)

    return list(filter(fits, kept_builds(build.recipe_key)))


def _link_library(build: Build) -> bool:
    """Take all but the Python files from a build of the same native sources. Return whether there is one."""
    for donor in _donors(build):
        with Lock(donor.folder) as hold:
            hold.share()
            if read_build(donor.folder) is None:  # it was removed while we waited
                continue
            shutil.copytree(donor.site, build.site, symlinks=True, copy_function=link_or_copy)
            for path in donor.copied:
                (build.site / path).unlink(missing_ok=True)
            if build.with_tool and donor.tool.exists():
                link_or_copy(donor.tool, build.tool)
            build.log.write_text(f"The native sources are those of {donor.sha}, whose library is reused.\n")
            return True
    return False


def _copy_python(checkout: Checkout, site: Path) -> None:
    """Copy the files that a build would only copy."""
    for path in checkout.files():
        place = installed_path(path)
        if place and _was_built(place, vendor_of(path), site) and (checkout.tree / path).is_file():
            copy = site / place
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)  # it may be a link to the other build's file
            shutil.copyfile(checkout.tree / path, copy)
    # An empty folder would still import, as a package with nothing in it.
    for folder in sorted(site.glob("triton/**/"), reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _was_built(place: str, vendor: str | None, site: Path) -> bool:
    """Tell whether the part of Triton that a file belongs to is in `site`. A build may leave some out."""
    if place.startswith("triton/profiler/"):
        return (site / "triton" / "profiler").is_dir()
    return vendor is None or (site / "triton" / "backends" / vendor).is_dir()
