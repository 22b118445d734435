"""The commits of a repository as a history."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import humanize
from packaging.version import Version

from triton_repro.bisect.picks import pull_request
from triton_repro.bisect.release_tags import WheelCheck, first_release, release_line, release_of
from triton_repro.bisect.result import CommitFacts, LlvmMove
from triton_repro.bisect.search import Graph, rounds_left
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.cluster.workers import Workers
from triton_repro.toolchains.build_errors import BuildError, Unbuilt, what_is_lacking
from triton_repro.toolchains.builds import Build, Commit, forget_failures, kept_builds, open_build
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.recipes import Recipe, lean_variables
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import BuiltCommit

_MEND = "Mend the build and add --retry-failed, or move that end."


@dataclass
class CommitHistory:
    repository: Repository
    workers: Workers
    listener: Listener
    python: str | None
    command: str | None
    retry_failed: bool
    cache_limit: int
    own_builds: int = 0  # made outside the search, to run the user's program
    lean: bool = False
    notes: list[str] = field(default_factory=list)  # for the result
    _steps_expected: int = 0
    _last_built: str | None = None

    noun = "commit"

    @property
    def recipe(self) -> Recipe:
        return Recipe(find_interpreter(self.python), self.command, self.lean)

    def ends(self, old_name: str, new_name: str) -> tuple[str, str]:
        """Raises all that can be known without a build."""
        repository = self.repository
        old, new = repository.resolve(old_name), repository.resolve(new_name)
        if old == new:
            raise ReproError(f"{old_name} and {new_name} are the same commit. Give two that behave differently.")
        if self._is_newer(old, new, release_of(old_name), release_of(new_name)):
            raise ReproError(
                f"{old_name} is newer than {new_name}. Put the older revision first: {new_name}..{old_name}.\n"
                "If the older one is the one that fails, add --fixed."
            )
        repository.merge_bases(old, new)
        repository.parents_between(old, new)
        if repository.have_same_files(old, new):
            raise NoFailure(f"{old_name} and {new_name} have the same files, so they behave alike. Widen the range.")
        return old, new

    def plan(self, old: str, new: str) -> None:
        """Chooses the kind of build, and says how many to expect."""
        self.lean = not self.command and any(lean_variables(self.repository.setup_script(end)) for end in (old, new))
        commits, width = len(self.graph(old, new).parents), self.workers.count()
        ends = 2 if self.repository.is_ancestor(old, new) else 3  # with the commit where they part
        rounds = rounds_left(commits, width)
        self._steps_expected = rounds + -(-ends // width)
        if builds := commits > 1 and ends + min(rounds * width, commits - 1):
            kind = "lean builds" if self.lean else "builds"
            self.listener.say(f"{commits:,} commits: expect about {builds} {kind}, less those that are cached.")

    def use_full_builds(self, why: str) -> None:
        self.lean, self._last_built = False, None
        self.notes.append(f"Full builds are used, since {why} in a lean build (-O1, no profiler).")
        self.listener.say(self.notes[-1])

    def note_build(self, build: Build) -> None:
        if self._last_built is None and self._steps_expected > 2:
            first, rest = (humanize.naturaldelta(build.seconds * count) for count in (1, self._steps_expected - 1))
            self.listener.say(f"The first build took {first}. At that pace, the rest take about {rest}.")
        self._last_built = build.sha

    def warm(self, points: Iterable[str]) -> set[str]:
        pins = self._last_built and self.repository.llvm_pins(self._last_built)
        return {point for point in points if pins and self.repository.llvm_pins(point) == pins}

    def refusal(self, errors: Mapping[str, BuildError], names: Mapping[str, str]) -> Inconclusive:
        """For one end that does not build, or both."""
        (end, error), *others = errors.items()
        if not others or not error.is_like(others[0][1]):
            return Unbuilt(names[end], error, _MEND)
        self.workers.each(functools.partial(forget_failures, list(errors)))
        lack, suspect = what_is_lacking(error.first_error), " or --build" * bool(self.command)
        cause = f"This machine lacks {lack}" if lack else f"So the cause is probably this machine{suspect}"
        return Inconclusive(
            f"{' and '.join(names.values())} both fail to build, in the same way: {error}\n"
            f"{cause}. Mend that, and run this again: neither failure is remembered."
        )

    def graph(self, old: str, new: str) -> Graph:
        return Graph(self.repository.parents_between(old, new))

    def label(self, point: str) -> str:
        return point[:10]

    def compiler(self, point: str) -> BuiltCommit:
        return BuiltCommit(self._commit(point, packed=self.workers.remote))

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        """Those that need no build, each with the worker that has it or its library."""
        built: dict[str, str] = {}
        libraries: dict[str | None, str] = {}
        for worker, builds in self.workers.each(functools.partial(_kept, self.python, self.command, self.lean)).items():
            built |= {build.sha: worker for build in builds if not (build.error and self.retry_failed)}
            libraries |= {build.native_key: worker for build in builds if build.native_key and not build.error}
        homes = {point: built.get(point) or (libraries and libraries.get(self._native_key(point))) for point in points}
        return {point: worker for point, worker in homes.items() if worker}

    @contextlib.contextmanager
    def open_toolchain(self, point: str) -> Iterator[Toolchain]:
        with open_build(self._commit(point, packed=False), self.recipe.python, self.listener) as (build, built_now):
            self.own_builds += built_now and not build.reused
            if build.error:
                raise Unbuilt(self.label(point), BuildError.read(build.error, build.log), _MEND)
            if built_now and not build.reused:
                self.note_build(build)
            yield Releases(self.recipe.python, announce=self.listener.say).toolchain_in(build.site)

    def describe(self, commit: str, parent: str | None, try_wheel: WheelCheck) -> CommitFacts:
        repository, doubted = self.repository, []

        def in_doubt(tag: str) -> bool | None:
            doubted.append(tag)
            return try_wheel(tag)

        subject, shipped = repository.subject(commit), first_release(repository, commit, in_doubt)
        number, project = pull_request(subject), repository.github_project()
        page = f"pull/{number}" if number else f"commit/{commit}"
        return CommitFacts(
            commit,
            subject,
            repository.date(commit),
            number,
            project and f"https://github.com/{project}/{page}",
            shipped.tag if shipped else None,
            shipped.commit if shipped and shipped.commit != commit else None,
            _llvm_moves(repository.llvm_pins(parent), repository.llvm_pins(commit)) if parent else (),
            release_is_sure=not doubted,
        )

    def _is_newer(self, old: str, new: str, *named: Version | None) -> bool:
        if self.repository.is_ancestor(new, old):
            return True
        if not all(named) and not self.repository.is_ancestor(old, new):
            named = tuple(release_line(self.repository, end) for end in (old, new))
        return named[0] is not None and named[1] is not None and named[0] > named[1]

    def _commit(self, sha: str, *, packed: bool) -> Commit:
        origin, subject = self.repository.origin(sha, packed=packed), self.repository.subject(sha)
        key = self._native_key(sha)
        return Commit(sha, subject, origin, self.command, key, self.retry_failed, self.cache_limit, self.lean)

    def _native_key(self, sha: str) -> str | None:
        return None if self.command else self.repository.native_key(sha)


def _kept(python: str | None, command: str | None, lean: bool) -> list[Build]:
    return kept_builds(Recipe(find_interpreter(python), command, lean).key)


def _llvm_moves(before: dict[str, str], after: dict[str, str]) -> tuple[LlvmMove, ...]:
    """A pin in a new file takes over from the main one."""
    pairs = ((file, before.get(file) or next(iter(before.values()), pin), pin) for file, pin in after.items())
    return tuple(LlvmMove(file, old, new) for file, old, new in pairs if old != new)
