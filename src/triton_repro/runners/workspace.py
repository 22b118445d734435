"""Which Runner a Case needs, and what all the jobs of one command share: settings, runners and the clock."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import Case, CommandCase, IrCase, Target
from triton_repro.model.errors import NoFailure, OutOfTime, ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.command import CommandRunner
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.runner import Limits, Runner
from triton_repro.runners.scripts.spelling import docstring
from triton_repro.runners.tool import ToolRunner
from triton_repro.system.tasks import check_cancelled, in_parallel
from triton_repro.toolchains.builds import TOOL, Build
from triton_repro.toolchains.choose import choose_toolchain, find_interpreter, is_release_or_folder
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.revisions import Revisions

R = TypeVar("R")


def runner_type(case: Case) -> type[Runner]:
    if isinstance(case, IrCase):
        return ToolRunner if case.tool else CompileRunner
    if isinstance(case, CommandCase):
        return CommandRunner
    return GpuRunner if case.launch else CompileRunner


def render_script(case: Case, heading: str | None = None, ending: str = "") -> str:
    return (docstring(heading) if heading else "") + runner_type(case).script(case, ending)


def no_effect(flag: str) -> str:
    return f"--{flag.replace('_', '-')} has no effect on this input."


class _WatchedSettings(Settings):
    """Notes which settings are read. One that the user gave and nothing read has had no effect."""

    def __getattribute__(self, name: str) -> Any:
        object.__getattribute__(self, "__dict__").setdefault("read", set()).add(name)
        return object.__getattribute__(self, name)


class Workspace(contextlib.ExitStack):
    """Read a setting only where it takes effect: the run ends by naming those that took none."""

    def __init__(self, settings: Settings | None, listener: Listener | None, budget: float | None = None) -> None:
        super().__init__()
        self._given, self.listener = settings or Settings(), listener or Listener()
        self.settings: Settings = _WatchedSettings(**vars(self._given))
        self.recorded_timeout: float | None = None  # a bundle's
        self.default_baseline: Callable[[], Toolchain] | None = None  # a bisect's good end
        self.beside_the_program: Callable[[Runner], None] = lambda _: None  # for the cores that it leaves idle
        self.started = time.monotonic()
        self.deadline = None if budget is None else self.started + budget
        self.interrupted = False
        self._runners: dict[Hashable, Runner] = {}
        self._answers: dict[Hashable, Any] = {}
        self._lock = threading.Lock()
        self.push(self._name_idle_settings)
        self._revisions = self.enter_context(Revisions(self.listener))
        self.callback(self.close_runners)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def probes(self) -> int:
        return sum(runner.probes for runner in list(self._runners.values()))

    def has_time(self, seconds: float = 0.0) -> bool:
        return not self.interrupted and (self.deadline is None or time.monotonic() + seconds < self.deadline)

    def check_the_clock(self, seconds: float = 0.0) -> None:
        if not self.has_time(seconds):
            raise OutOfTime

    def assume_target(self, target: Target | None) -> None:
        """One that the input states, where the user has named none."""
        vars(self.settings)["target"] = target

    def toolchain(self, case: Case | None = None) -> Toolchain:
        """The one that the settings name, unless `case` needs none."""
        if case and not runner_type(case).uses_triton:
            return Toolchain()
        return self.toolchain_named(self.settings.triton)

    def toolchain_named(self, triton: str | None) -> Toolchain:
        """With --repo, --triton is a revision to build. So is any other name that is no release or folder."""
        python, repo = self.settings.python, self._given.repo
        if repo is None or (triton != self._given.triton and (triton is None or is_release_or_folder(triton))):
            return choose_toolchain(python, triton, self.listener.say)
        return Releases(find_interpreter(python), announce=self.listener.say).toolchain_in(self._build(triton).site)

    def tool(self) -> str | None:
        """The command of --tool. With --repo, a plain `triton-opt` is that of the build."""
        program, _, rest = (self.settings.tool or "").strip().partition(" ")
        if program != TOOL or self._given.repo is None:
            return self.settings.tool
        return f"{shlex.quote(self._built_tool())} {rest}".strip()

    def with_built_tool(self, case: Case) -> Case:
        """With --repo, the build's `triton-opt` takes the place of the one that a bundle names."""
        if self._given.repo and isinstance(case, IrCase) and case.tool and os.path.basename(case.tool[0]) == TOOL:
            return replace(case, tool=(self._built_tool(), *case.tool[1:]))
        return case

    def baseline(self, recorded: str | None = None, *, is_needed: bool = False) -> Toolchain | None:
        """The Triton to compare with. `recorded` is a bundle's. The default may cost a build."""
        if recorded and not re.fullmatch(r"\d[\w.+-]*", recorded):
            recorded = None  # a bundle may name a release, and never a folder from which we would import
        named = self.settings.baseline or (None if self.default_baseline else recorded)
        if named:
            return choose_toolchain(self.settings.python, named, self.listener.say, "--baseline")
        return self.default_baseline() if self.default_baseline and is_needed else None

    def limits(self, kind: type[Runner]) -> Limits:
        """What the user asks for comes before what a bundle recorded."""
        timeout = self.settings.timeout or self.recorded_timeout or kind.default_timeout
        return Limits(timeout, self.settings.memory if kind.limits_memory else None)

    def runner(self, sample: Case, toolchain: Toolchain, *, warm: bool = False) -> Runner:
        """It lasts as long as the workspace. `warm` is for many runs, on all cores."""
        kind = runner_type(sample)
        return self._kept(
            (kind, toolchain), lambda: kind(sample, toolchain, self.limits(kind), self.settings.jobs if warm else None)
        )

    def witness(self, runner: Runner) -> Runner:
        """Its like, for verifying: its processes have compiled nothing, so their heap is that of a new script."""
        return self._kept(runner, runner.anew)

    def once(self, ask: Callable[..., R], *arguments: Hashable) -> R:
        """For a question about the machine that starts a process, and that each job of a command would ask again."""
        if (ask, arguments) not in self._answers:
            self._answers[ask, arguments] = ask(*arguments)
        answer: R = self._answers[ask, arguments]
        return answer

    def close_runners(self) -> None:
        with self._lock:
            runners, self._runners = [*self._runners.values()], {}
        list(in_parallel(lambda runner: runner.close(), runners, len(runners)))

    def has_no_effect(self, flag: str) -> None:
        self.listener.say(no_effect(flag))

    def _kept(self, key: Hashable, make: Callable[[], Runner]) -> Runner:
        with self._lock:
            if key not in self._runners:
                check_cancelled()  # the workspace may have closed
                self._runners[key] = make()
            return self._runners[key]

    def _built_tool(self) -> str:
        return str(self._build(self.settings.triton, with_tool=True).tool)

    def _build(self, revision: str | None, *, with_tool: bool = False) -> Build:
        repo, started = self.settings.repo, time.monotonic()
        if not repo or not revision:
            raise ReproError("--repo PATH builds the revision that --triton names. Give both, as in --triton HEAD.")
        with self._lock:
            build = self._revisions.build(repo, revision, find_interpreter(self.settings.python), with_tool=with_tool)
            if self.deadline is not None:  # the budget is for the work that follows
                self.deadline += time.monotonic() - started
        return build

    def _name_idle_settings(self, error: type[BaseException] | None, *_: object) -> None:
        read, defaults = vars(self.settings)["read"], vars(Settings())
        for name, value in vars(self._given).items() if error in (None, NoFailure) else ():
            if name not in read and value != defaults[name] and name != "jobs":
                self.has_no_effect(name)
