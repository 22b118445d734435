"""The last step of a shrink: all that is learned by varying the compile and the compiler."""

import copy
import time
from dataclasses import dataclass, field, replace

from packaging.version import Version

from triton_repro.explain.conditions import Condition, try_conditions
from triton_repro.explain.releases import fetch_newest, try_releases
from triton_repro.explain.side_finds import SideFind, confirm_side_finds
from triton_repro.explain.workarounds import find_assembler, find_workarounds, try_configs
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Evidence
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.system.tasks import Task


@dataclass
class Explanation:
    conditions: list[Condition] = field(default_factory=list)
    workarounds: list[WorkaroundRow] = field(default_factory=list)
    configs: dict[int, Verdict] = field(default_factory=dict)  # by index into the autotuner's list
    releases: dict[Version, Evidence] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # of the programs that workarounds name; never stored
    side_finds: list[SideFind] = field(default_factory=list)
    seconds: float = 0.0
    complete: bool = False


class Explaining:
    """Starts at once, beside other work.

    `original` is None when only a reduced kernel is at hand, and `private` if the bundle leaves it out.
    """

    def __init__(
        self, case: Case, original: Case | None, job: Job, neighbours: Neighbours, *, newest: bool, private: bool
    ) -> None:
        self._job, self._found, self._started = job, Explanation(), time.monotonic()

        def ask_releases() -> None:
            if newest:
                fetch_newest(job)
            if job.runner.uses_triton:
                try_releases(case, original, self._found.releases, job, neighbours, private)

        # Other releases need processes of their own, which start while the warm ones work.
        has_time = job.workspace.has_time()
        self._tasks = [Task(_vary, case, original, self._found, job), Task(ask_releases)] if has_time else []
        job.workspace.callback(self.cancel)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def result(self) -> Explanation:
        """When time runs out, this gives what it has."""
        if not self._tasks:
            return self._found
        try:
            self._job.workspace.listener.working("Looking for conditions and workarounds")
            for task in self._tasks:
                task.result(self._job.workspace.check_the_clock)
            self._found.complete = True
        except (OutOfTime, KeyboardInterrupt) as cause:
            self._job.cut_short(cause)
            self.cancel()
        so_far = {name: copy.copy(value) for name, value in vars(self._found).items()}
        return replace(Explanation(**so_far), seconds=time.monotonic() - self._started)


def _vary(case: Case, original: Case | None, found: Explanation, job: Job) -> None:
    if not isinstance(case, KernelCase):
        return
    found.conditions.extend(try_conditions(case, job))
    if isinstance(original, KernelCase):
        found.configs.update(try_configs(original, job))
        anchored = replace(job, goal=job.goal.anchored_at(original))
        found.workarounds.extend(find_workarounds(original, found.conditions, found.configs, anchored))
        is_cheap = any(not row.caution for row in found.workarounds)
        if cure := find_assembler(original, anchored, thorough=not is_cheap):
            row, assembler = cure
            found.workarounds.insert(len(found.workarounds) * is_cheap, row)
            found.paths[str(assembler)] = assembler.path
    # Several CTAs need a store to divide, which a reduced kernel often lacks.
    others = [tried for tried in found.conditions if tried.verdict is Verdict.OTHER and tried.knob.name != "num_ctas"]
    found.side_finds.extend(confirm_side_finds([(tried.case, tried.failure) for tried in others if tried.failure], job))
