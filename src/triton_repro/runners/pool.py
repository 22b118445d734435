"""The runners of one command. Each is made once, and lasts until the command ends."""

import threading
from collections.abc import Callable, Hashable

from triton_repro.model.case import Case
from triton_repro.model.settings import Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.runner import Limits, Runner
from triton_repro.system.tasks import check_cancelled, in_parallel

RunnerTypes = Callable[[Case], type[Runner]]  # which kind of runner a case needs


class Runners:
    def __init__(self, settings: Settings, type_for: RunnerTypes) -> None:
        self.type_for = type_for
        self._settings = settings
        self._runners: dict[Hashable, Runner] = {}
        self._lock = threading.Lock()

    @property
    def probes(self) -> int:
        """Count the runs that they have made."""
        return sum(runner.probes for runner in list(self._runners.values()))

    def limits(self, kind: type[Runner], recorded_timeout: float | None = None) -> Limits:
        """Return the limits of one run. What the user asks for comes before the timeout that a bundle recorded."""
        timeout = self._settings.timeout or recorded_timeout or kind.default_timeout
        return Limits(timeout, self._settings.memory if kind.limits_memory else None)

    def get(
        self, sample: Case, toolchain: Toolchain, *, warm: bool = False, recorded_timeout: float | None = None
    ) -> Runner:
        """Return a runner for cases like `sample`. A `warm` one is for many runs, on all cores."""
        kind = self.type_for(sample)
        return self._of(kind, sample, toolchain, self.limits(kind, recorded_timeout), warm=warm)

    def like(self, runner: Runner, toolchain: Toolchain, *, warm: bool = False) -> Runner:
        """Return a runner for the same cases, with the same limits, on another toolchain."""
        return self._of(type(runner), runner.sample, toolchain, runner.limits, warm=warm)

    def fresh(self, runner: Runner) -> Runner:
        """Return a runner like `runner` that has compiled nothing.

        A memory bug may show only in a warm process, so results are verified here.
        """
        return self._kept(runner, runner.anew)

    def close(self) -> None:
        """End all their processes. Later calls make new runners."""
        with self._lock:
            runners = list(self._runners.values())
            self._runners = {}
        list(in_parallel(lambda runner: runner.close(), runners, len(runners)))

    def _of(self, kind: type[Runner], sample: Case, toolchain: Toolchain, limits: Limits, *, warm: bool) -> Runner:
        jobs = self._settings.jobs if warm else None
        return self._kept((kind, toolchain), lambda: kind(sample, toolchain, limits, jobs))

    def _kept(self, key: Hashable, make: Callable[[], Runner]) -> Runner:
        with self._lock:
            if key not in self._runners:
                check_cancelled()  # the command may have ended
                self._runners[key] = make()
            return self._runners[key]
