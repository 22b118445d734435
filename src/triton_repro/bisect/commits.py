"""The commits of a repository as a history."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import humanize

from triton_repro.bisect.history import FIX_THE_BUILD, End, Ends, History
from triton_repro.bisect.release_tags import release_line, release_of
from triton_repro.bisect.search import Graph
from triton_repro.model.bisect import FullBuilds, Note, ReleaseWithoutTag
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.build_errors import BuildError, Unbuilt, what_is_lacking
from triton_repro.toolchains.builds import DEFAULT_LIMIT, Build, Commit, forget_failures, kept_builds
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.file_roles import installed_path, is_native
from triton_repro.toolchains.lean.tricks import Needs, lean_variables
from triton_repro.toolchains.nightlies import Nightly
from triton_repro.toolchains.recipes import Recipe
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import BuiltCommit


@dataclass(frozen=True)
class BuildOptions:
    command: str | None = None  # None for Triton's own build
    retry_failed: bool = False
    cache_limit: int = DEFAULT_LIMIT
    lean: bool = False
    needs: Needs = field(default_factory=Needs)


@dataclass
class _BuildsSoFar:
    last: str | None = None  # the commit that was built last
    outside_the_search: int = 0  # to run the user's program, or for a baseline


@dataclass(frozen=True)
class CommitHistory(History):
    clone: Repository
    options: BuildOptions = field(default_factory=BuildOptions)
    full_builds: FullBuilds | None = None  # why lean builds were given up
    placed: Sequence[ReleaseWithoutTag] = ()
    _so_far: _BuildsSoFar = field(default_factory=_BuildsSoFar)
    noun: ClassVar[str] = "commit"

    def resolve(self, name: str) -> str:
        """Return the commit that an end names."""
        return next((each.commit for each in self.placed if each.release == name), None) or self.clone.resolve(name)

    def resolve_ends(self, old: str, new: str) -> tuple[str, str]:
        old_end = End(self.resolve(old), old)
        new_end = End(self.resolve(new), new)
        if old_end.point == new_end.point:
            raise ReproError(f"{old} and {new} are the same commit. Give two that behave differently.")
        if self._is_newer(old_end, new_end):
            raise ReproError(
                f"{old} is newer than {new}. Put the older revision first: {new}..{old}.\n"
                "If the older one is the one that fails, add --fixed."
            )
        # These two raise if the clone lacks the range.
        self.clone.merge_bases(old_end.point, new_end.point)
        self.clone.parents_between(old_end.point, new_end.point)
        if self.clone.have_same_files(old_end.point, new_end.point):
            raise NoFailure(f"{old} and {new} have the same files, so they behave alike. Widen the range.")
        return old_end.point, new_end.point

    def planned(self, ends: Ends) -> CommitHistory:
        """Choose the kind of build."""
        old = ends.old.point
        new = ends.new.point
        lean = not self.options.command and any(lean_variables(self.clone.setup_script(end)) for end in (old, new))
        return replace(self, options=replace(self.options, lean=lean))

    def with_full_builds(self, why: FullBuilds) -> CommitHistory:
        """Give up lean builds. The objects of the last one are of no use from here on."""
        trouble = "disagrees with its wheel" if why.disputed else "does not show the failure"
        self.machines.listener.say(f"The lean build of {why.end} {trouble}. Going on with full builds.")
        so_far = replace(self._so_far, last=None)
        return replace(self, options=replace(self.options, lean=False), full_builds=why, _so_far=so_far)

    def with_optimised_builds(self) -> CommitHistory:
        needs = replace(self.options.needs, speed=True)
        return replace(self, options=replace(self.options, needs=needs))

    def graph(self, old: str, new: str) -> Graph:
        return Graph(self.clone.parents_between(old, new))

    def triton_at(self, point: str) -> BuiltCommit:
        return self._built_commit(point, packed=self.machines.workers.remote)

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        """Return the commits that need no build, each with the worker that has it or its library."""
        commits: dict[str, str] = {}
        libraries: dict[str | None, str] = {}
        list_builds = functools.partial(_kept_builds, self.machines.python, self.options)
        for worker, builds in self.machines.workers.each(list_builds).items():
            commits |= {build.sha: worker for build in builds if not (build.error and self.options.retry_failed)}
            libraries |= {build.native_key: worker for build in builds if build.native_key and not build.error}
        homes: dict[str, str | None] = {}
        for point in points:
            if point in commits:
                homes[point] = commits[point]
            elif libraries and (home := libraries.get(self.native_key(point))):  # a key takes time to compute
                homes[point] = home
        return homes

    def label(self, point: str) -> str:
        return point[:10]

    @contextlib.contextmanager
    def open_toolchain(self, point: str) -> Iterator[Toolchain]:
        python = find_interpreter(self.machines.python)
        if wheel := self.wheels.get(point):
            with wheel.open(python, self.machines.listener) as opened:
                if opened.toolchain or not self.may_build:
                    yield opened.require(wheel.version)
                    return
        if not self.may_build and not self.cached_on([point]):
            raise ReproError(
                f"The input must run on {self.label(point)} first, which has no wheel, and --no-build is given.\n"
                "Give a bundle as the input, or name a Triton that fails with --triton."
            )
        with self._built_commit(point, packed=False).open(python, self.machines.listener) as opened:
            if build := opened.new_build:
                self._so_far.outside_the_search += 1
                if not build.error:
                    self.note_build(build)
            if error := opened.build_error:
                raise Unbuilt(self.label(point), error, FIX_THE_BUILD)
            yield opened.require(self.label(point))

    @property
    def repository(self) -> Repository:
        return self.clone

    @property
    def recipe_key(self) -> str | None:
        return _recipe(self.machines.python, self.options).key

    @property
    def is_lean(self) -> bool:
        return self.options.lean

    @property
    def disputed(self) -> str | None:
        return self.full_builds.disputed if self.full_builds else None

    @property
    def retries_failed_builds(self) -> bool:
        return self.options.retry_failed

    @property
    def own_builds(self) -> int:
        return self._so_far.outside_the_search

    @property
    def notes(self) -> Sequence[Note]:
        return [*self.placed, self.full_builds] if self.full_builds else self.placed

    def warm(self, points: Iterable[str]) -> set[str]:
        pins = self.clone.llvm_pins(self._so_far.last) if self._so_far.last else None
        if not pins:
            return set()
        return {point for point in points if self.clone.llvm_pins(point) == pins}

    def note_build(self, build: Build) -> None:
        if build.is_first and self._so_far.last is None:
            took = humanize.naturaldelta(build.seconds)
            self.machines.listener.say(f"The first build took {took}. Later ones start from what it leaves.")
        self._so_far.last = build.sha

    def refusal(self, errors: Mapping[End, BuildError]) -> Inconclusive:
        """Blame the machine if both ends fail alike, and have their failures forgotten."""
        error, *others = errors.values()
        if not others or not error.is_like(others[0]):
            return super().refusal(errors)
        self.forget_failed_builds([end.point for end in errors])
        if lack := what_is_lacking(error.first_error):
            cause = f"This machine lacks {lack}"
        elif self.options.command:
            cause = "So the cause is probably this machine or --build"
        else:
            cause = "So the cause is probably this machine"
        return Inconclusive(
            f"{' and '.join(end.name for end in errors)} both fail to build, in the same way: {error}\n"
            f"{cause}. Fix that, and run this again: neither failure is remembered."
        )

    def forget_failed_builds(self, points: Sequence[str]) -> None:
        self.machines.workers.each(functools.partial(forget_failures, points))

    def explains_its_wheel(self, point: str, parents: Sequence[str]) -> bool:
        if len(parents) != 1 or not all(isinstance(self.wheels.get(each), Nightly) for each in (point, *parents)):
            return False
        changed = self.clone.git("diff-tree", "-r", "--name-only", "--no-renames", parents[0], point).splitlines()
        return any(is_native(path) or installed_path(path) for path in changed)

    def native_key(self, commit: str) -> str | None:
        """Return what commits with the same library share, or None if the build is the user's own."""
        return None if self.options.command else self.clone.native_key(commit)

    def _is_newer(self, old: End, new: End) -> bool:
        """Tell whether the ends are in the wrong order: by their history, or else by their releases."""
        if self.clone.is_ancestor(new.point, old.point):
            return True
        old_release = release_of(old.name)
        new_release = release_of(new.name)
        if not (old_release and new_release) and not self.clone.is_ancestor(old.point, new.point):
            old_release = release_line(self.clone, old.point)
            new_release = release_line(self.clone, new.point)
        return old_release is not None and new_release is not None and old_release > new_release

    def _built_commit(self, sha: str, *, packed: bool) -> BuiltCommit:
        commit = Commit(
            sha,
            self.clone.subject(sha),
            self.clone.origin(sha, packed=packed),
            command=self.options.command,
            native_key=self.native_key(sha),
            retry_failed=self.options.retry_failed,
            cache_limit=self.options.cache_limit,
            lean=self.options.lean,
            needs=self.options.needs,
        )
        return BuiltCommit(commit)


def _recipe(python: str | None, options: BuildOptions) -> Recipe:
    return Recipe(find_interpreter(python), options.command, options.lean, options.needs)


def _kept_builds(python: str | None, options: BuildOptions) -> list[Build]:
    """List the builds of the machine that this runs on, which may be a worker."""
    return kept_builds(_recipe(python, options).key)
