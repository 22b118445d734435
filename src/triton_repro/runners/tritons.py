"""The Tritons that a command's settings name: the one under test, a baseline, and a built `triton-opt`."""

import os
import re
import shlex
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from triton_repro.model.case import Case, IrCase
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.deadline import Deadline
from triton_repro.toolchains.builds import TOOL, Build
from triton_repro.toolchains.choose import choose_toolchain, find_interpreter, is_release_or_folder
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.revisions import Revisions

R = TypeVar("R")

_RELEASE = re.compile(r"\d[\w.+-]*")


@dataclass(frozen=True)
class Tritons:
    settings: Settings
    listener: Listener
    revisions: Revisions
    deadline: Deadline
    default_baseline: Callable[[], Toolchain] | None = None  # a bisect's good end, or a scan's first Triton
    _answers: dict[Hashable, Any] = field(default_factory=dict)
    _building: threading.Lock = field(default_factory=threading.Lock)

    def under_test(self) -> Toolchain:
        """Return the one that --python, --triton and --repo name."""
        return self.named(self.settings.triton)

    def named(self, triton: str | None) -> Toolchain:
        """Return a release, a folder, a build of a revision, or with no name the installed Triton."""
        if self._is_a_revision(triton):
            releases = Releases(find_interpreter(self.settings.python), announce=self.listener.say)
            return releases.toolchain_in(self._build(triton).site)
        return choose_toolchain(self.settings.python, triton, self.listener.say)

    def baseline(self, recorded: str | None = None, *, is_needed: bool = False) -> Toolchain | None:
        """Return the Triton to compare with. `recorded` is a bundle's.

        The default may cost a build, so it is opened only if it `is_needed`.
        """
        named = self.settings.baseline
        # A bundle may name a release, and never a folder from which we would import.
        if not named and not self.default_baseline and recorded and _RELEASE.fullmatch(recorded):
            named = recorded
        if named:
            return choose_toolchain(self.settings.python, named, self.listener.say, "--baseline")
        return self.default_baseline() if self.default_baseline and is_needed else None

    def tool(self) -> str | None:
        """Return the command of --tool. With --repo, a plain `triton-opt` is that of the build."""
        program, _, rest = (self.settings.tool or "").strip().partition(" ")
        if program != TOOL or self.settings.repo is None:
            return self.settings.tool
        return f"{shlex.quote(self._built_tool())} {rest}".strip()

    def with_built_tool(self, case: Case) -> Case:
        """Put the `triton-opt` that --repo builds in the place of the one that a bundle names."""
        if self.settings.repo and isinstance(case, IrCase) and case.tool and os.path.basename(case.tool[0]) == TOOL:
            return replace(case, tool=(self._built_tool(), *case.tool[1:]))
        return case

    def ask_once(self, ask: Callable[..., R], *arguments: Hashable) -> R:
        """Remember an answer about an installation, which costs a process and which each job would ask for again."""
        if (ask, arguments) not in self._answers:
            self._answers[ask, arguments] = ask(*arguments)
        answer: R = self._answers[ask, arguments]
        return answer

    def _is_a_revision(self, triton: str | None) -> bool:
        """Apply the rule of --repo: --triton is a revision, and so is any other name that is no release or folder."""
        if self.settings.repo is None:
            return False
        return triton == self.settings.triton or not (triton is None or is_release_or_folder(triton))

    def _built_tool(self) -> str:
        return str(self._build(self.settings.triton, with_tool=True).tool)

    def _build(self, revision: str | None, *, with_tool: bool = False) -> Build:
        if not self.settings.repo or not revision:
            raise ReproError("--repo PATH builds the revision that --triton names. Give both, as in --triton HEAD.")
        python = find_interpreter(self.settings.python)
        with self._building, self.deadline.paused():  # the budget is for the work that follows
            return self.revisions.build(self.settings.repo, revision, python, with_tool=with_tool)
