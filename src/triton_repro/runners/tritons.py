"""The Tritons that a command's settings name: the one under test, a baseline, and a built `triton-opt`."""

import os
import shlex
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import MainCommit, Toolchain
from triton_repro.system.deadline import Deadline
from triton_repro.toolchains.builds import TOOL
from triton_repro.toolchains.choose import SOURCES, choose_toolchain, find_interpreter, resolve
from triton_repro.toolchains.held import HeldBuilds
from triton_repro.toolchains.named_nightly import FoundNightly, NamedNightly
from triton_repro.toolchains.revisions import Clone
from triton_repro.toolchains.sources import Opened, Release, TritonRef

R = TypeVar("R")


@dataclass(frozen=True)
class Tritons:
    settings: Settings
    listener: Listener
    builds: HeldBuilds
    deadline: Deadline
    default_baseline: Callable[[], Toolchain] | None = None  # a bisect's good end, or a scan's first Triton
    _answers: dict[Hashable, Any] = field(default_factory=dict)
    _building: threading.Lock = field(default_factory=threading.Lock)  # a build uses all cores

    def under_test(self) -> Toolchain:
        """Return the one that --python, --triton and --repo name."""
        return self.named(self.settings.triton)

    def named(self, triton: str | None) -> Toolchain:
        """Return a release, a folder, a build of a revision, or with no name the installed Triton."""
        if self.is_built(triton):
            return self._build(self._resolve(triton)).require(str(triton))
        return self._prebuilt(triton, "--triton")

    def commit_on_main(self, triton: str | None) -> MainCommit | None:
        """Return the commit of a nightly of main, if that is what a name means."""
        found = self._find_nightly(self._resolve(triton)) if triton else None
        return found.commit if found else None

    def is_built(self, triton: str | None) -> bool:
        """Tell whether a name means a Triton that we build, whose version number does not say which one it is."""
        return self._resolve(triton).is_built

    def baseline(self, recorded: str | None = None, *, is_needed: bool = False) -> Toolchain | None:
        """Return the Triton to compare with. `recorded` is a bundle's.

        The default may cost a build, so it is opened only if it `is_needed`.
        """
        if self.settings.baseline:
            return self._prebuilt(self.settings.baseline, "--baseline")
        if self.default_baseline:
            return self.default_baseline() if is_needed else None
        # A bundle may name a release, and never a folder from which we would import.
        if release := Release.resolve(recorded):
            with release.open(find_interpreter(self.settings.python), self.listener) as opened:
                return opened.require(release.version)
        return None

    def tool(self) -> str | None:
        """Return the command of --tool. With --repo, a plain `triton-opt` is that of the build."""
        program, _, rest = (self.settings.tool or "").strip().partition(" ")
        if program != TOOL or self.settings.repo is None:
            return self.settings.tool
        return f"{shlex.quote(self._built_tool(self.settings.repo))} {rest}".strip()

    def with_built_tool(self, case: Case) -> Case:
        """Put the `triton-opt` that --repo builds in the place of the one that a bundle names."""
        if self.settings.repo and isinstance(case, IrCase) and case.tool and os.path.basename(case.tool[0]) == TOOL:
            return replace(case, tool=(self._built_tool(self.settings.repo), *case.tool[1:]))
        return case

    def ask_once(self, ask: Callable[..., R], *arguments: Hashable) -> R:
        """Remember an answer about an installation, which costs a process and which each job would ask for again."""
        if (ask, arguments) not in self._answers:
            self._answers[ask, arguments] = ask(*arguments)
        answer: R = self._answers[ask, arguments]
        return answer

    def _resolve(self, triton: str | None) -> TritonRef:
        if self.settings.repo is None:
            return resolve(triton)
        return resolve(triton, [Clone(self.settings.repo, self.settings.triton), *SOURCES])

    def _prebuilt(self, triton: str | None, flag: str) -> Toolchain:
        """Return a Triton that needs no build. A nightly is held open, since other runs may prune those."""
        ref = resolve(triton, flag=flag)
        if not isinstance(ref, NamedNightly):
            return choose_toolchain(self.settings.python, triton, self.listener, flag)
        found = self._find_nightly(ref)
        return self._build(found.wheel if found else Release(ref.name)).require(ref.name)

    def _find_nightly(self, ref: TritonRef) -> FoundNightly | None:
        """Look a nightly up once, so that a new one in the index cannot take its place within a command."""
        if not isinstance(ref, NamedNightly):
            return None
        with self._building:
            return self.ask_once(NamedNightly.find, ref, find_interpreter(self.settings.python), self.listener)

    def _built_tool(self, repo: str) -> str:
        """Return the path of the `triton-opt` of the revision under test."""
        clone = Clone(repo, self.settings.triton)
        revision = clone.revision_under_test(with_tool=True)
        opened = self._build(revision, in_place_of=clone.revision_under_test())
        opened.require(revision.name)
        if opened.build is None or not opened.build.tool.exists():
            raise ReproError(f"The build of {revision.name} made no {TOOL}. Give --tool the path of one.")
        return str(opened.build.tool)

    def _build(self, ref: TritonRef, *, in_place_of: TritonRef | None = None) -> Opened:
        python = find_interpreter(self.settings.python)
        with self._building, self.deadline.paused():  # the budget is for the work that follows
            return self.builds.open(ref, python, in_place_of=in_place_of)
