"""What a blocked user needs before any reduction: the nearest workaround, and a release that works."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton_repro.explain.assembler import find_assembler
from triton_repro.explain.configs import try_configs, unchecked_under_other_configs, under_other_configs
from triton_repro.explain.releases import ask_about_original, known_releases
from triton_repro.explain.workarounds import WorkaroundSearch
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.shrunk import Explanation
from triton_repro.model.variation import Variation
from triton_repro.oracle.goals.condition import with_baseline_of
from triton_repro.oracle.job import Job
from triton_repro.system.tasks import Task, check_cancelled

_POLL_SECONDS = 0.05


class FirstAnswer:
    """Works on the user's own kernel. It keeps each finding as it comes, so that the budget or Ctrl-C loses none."""

    def __init__(self, job: Job, original: Case | None, tell: Callable[[Explanation], None]) -> None:
        """Start, if there is an `original` kernel. `tell` gets all that is known whenever a part is finished."""
        self.found = Explanation()
        self.cures: list[Variation] = []
        self.job = replace(job, goal=with_baseline_of(job.goal, original)) if original else job
        self._tell = tell
        self._lock = threading.Lock()
        self._searching: Task[None] | None = None  # for a workaround
        self._tasks: list[Task[None]] = []
        if isinstance(original, KernelCase) and job.context.deadline.has_time():
            job.context.cleanup.callback(self._cancel)
            self._searching = Task(self._find_a_workaround, original)
            self._tasks = [self._searching, Task(self._ask_releases, original, job)]

    def give_a_head_start(self) -> None:
        """Hold the reduction back where it would take the cores that this needs, for at most half of the budget."""
        context = self.job.context
        runner = self.job.runner
        if not self._tasks or runner.has_cores_to_spare:
            return
        end = time.monotonic() + min(context.deadline.seconds_left / 2, threading.TIMEOUT_MAX)
        with context.deadline.if_there_is_time():
            context.listener.working("Looking for a workaround")
            awaited = self._tasks if runner.jobs == 1 else self._tasks[:1]
            for task in awaited:
                task.ready(end - time.monotonic())
        if context.deadline.interrupted:
            self._stop()

    def wait(self) -> None:
        """Return when the work has ended, or the time has."""
        deadline = self.job.context.deadline
        with deadline.if_there_is_time():
            for task in self._tasks:
                task.result(deadline.check)
            return
        self._stop()

    def wait_for_the_workaround(self) -> None:
        """Block until its search has ended. Unlike `wait`, this is for a task that may be cancelled by itself."""
        while self._searching and not self._searching.ready(_POLL_SECONDS):
            check_cancelled()

    def _stop(self) -> None:
        """End the work, and pass on the part that is done."""
        self._cancel()
        self._tasks = []
        self._tell(self.found)

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _find_a_workaround(self, original: KernelCase) -> None:
        job = self.job
        search = WorkaroundSearch(original, job)
        cure = search.nearest()
        if cure is None and (other_ptxas := find_assembler(original, job, thorough=True)):
            row, assembler = other_ptxas
            self._note(workarounds=[row], paths={str(assembler): assembler.path})
        elif cure := cure or search.drastic():
            self.cures.append(cure.variation)
            self._note(workarounds=[unchecked_under_other_configs(cure.row, job)])
        for index, verdict in try_configs(original, job):
            self._note(configs={**self.found.configs, index: verdict})
        if cure:
            self._note(workarounds=[under_other_configs(cure.row, original, cure.variation, self.found.configs, job)])
        self._tell(self.found)

    def _ask_releases(self, original: KernelCase, job: Job) -> None:
        # While one try of a hang is waited out, the search for a workaround seldom has work for another core.
        has_a_core = job.runner.jobs > 1 if job.min_hang_seconds else job.runner.has_cores_to_spare
        if not has_a_core:
            self.wait_for_the_workaround()
        if job.context.tritons.commit_on_main(job.context.settings.triton):
            return  # the number of a nightly does not tell which releases are newer
        self._note(known_releases=known_releases(job))
        for version, evidence in ask_about_original(original, job):
            self._note(releases={**self.found.releases, version: evidence})
        self._tell(Explanation(releases=self.found.releases, known_releases=self.found.known_releases))

    def _note(self, **findings: Any) -> None:
        with self._lock:
            self.found = replace(self.found, **findings)
