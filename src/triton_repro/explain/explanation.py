"""The last stage of a shrink: all that is learned by varying the compile and the compiler."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from triton_repro.explain.assembler import find_assembler
from triton_repro.explain.conditions import Condition, condition_rows, try_conditions
from triton_repro.explain.configs import try_configs
from triton_repro.explain.releases import ReleaseSurvey, fetch_newest, question_about
from triton_repro.explain.side_finds import confirm_side_finds
from triton_repro.explain.workarounds import find_workarounds
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Evidence
from triton_repro.model.shrunk import Explanation, SideFind
from triton_repro.oracle.goals.condition import with_baseline_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import OutcomesByRelease
from triton_repro.system.tasks import Task


@dataclass(frozen=True)
class Subjects:
    """What there is to explain."""

    job: Job
    case: Case  # the reduced one
    original: Case | None  # None when only a reduced kernel is at hand
    other_failures: Sequence[tuple[Case, Failure]] = ()  # that the reduction met
    nearby: OutcomesByRelease = field(default_factory=dict)  # that need not be asked again


class Explainer:
    """Works beside the other stages."""

    def __init__(self, *, fetch_newest: bool) -> None:
        self._fetches_newest = fetch_newest
        self._work: _Work | None = None

    def start(self, subjects: Subjects) -> None:
        """Begin with these cases, unless that has been done. Work on any others is dropped."""
        if self._work:
            if (self._work.subjects.case, self._work.subjects.original) == (subjects.case, subjects.original):
                return
            self._work.cancel()
        self._work = _Work(subjects, fetches_newest=self._fetches_newest)

    def result(self) -> Explanation:
        """Wait for the work that was started last. When time runs out, return what it has."""
        return self._work.result() if self._work else Explanation()


class _Work:
    """Keeps each finding as it comes, so that the budget or Ctrl-C loses none."""

    def __init__(self, subjects: Subjects, *, fetches_newest: bool) -> None:
        self.subjects = subjects
        self._job = subjects.job
        self._began = time.monotonic()
        self._conditions: list[Condition] = []
        self._workarounds: list[WorkaroundRow] = []
        self._configs: dict[int, Verdict] = {}
        self._releases: dict[Version, Evidence] = {}
        self._paths: dict[str, str] = {}
        self._side_finds: list[SideFind] = []
        self._tasks: list[Task[None]] = []
        if self._job.context.deadline.has_time():
            # Other releases need processes of their own, which start while the warm ones work.
            self._tasks.append(Task(self._vary))
            self._tasks.append(Task(lambda: self._ask_releases(fetches_newest=fetches_newest)))
        self._job.context.cleanup.callback(self.cancel)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def result(self) -> Explanation:
        if not self._tasks:
            return Explanation()
        context = self._job.context
        complete = False
        try:
            context.listener.working("Looking for conditions and workarounds")
            for task in self._tasks:
                task.result(context.deadline.check)
            complete = True
        except (OutOfTime, KeyboardInterrupt) as cause:
            context.deadline.note_stop(cause)
            self.cancel()
        return Explanation(
            conditions=list(condition_rows(list(self._conditions))),
            workarounds=list(self._workarounds),
            configs=dict(self._configs),
            releases=dict(self._releases),
            paths=dict(self._paths),
            side_finds=list(self._side_finds),
            seconds=time.monotonic() - self._began,
            complete=complete,
        )

    def _ask_releases(self, *, fetches_newest: bool) -> None:
        subjects = self.subjects
        if fetches_newest:
            fetch_newest(self._job)
        if self._job.runner.uses_triton:
            question = question_about(subjects.case, subjects.original, self._job)
            ReleaseSurvey(question, self._job, subjects.nearby, self._releases).run()

    def _vary(self) -> None:
        case = self.subjects.case
        if not isinstance(case, KernelCase):
            return
        self._conditions.extend(try_conditions(case, self._job))
        if isinstance(self.subjects.original, KernelCase):
            self._find_workarounds(self.subjects.original)
        # Several CTAs need a store to divide, which a reduced kernel often lacks.
        of_reduced = [
            (tried.case, tried.failure)
            for tried in self._conditions
            if tried.verdict is Verdict.OTHER and tried.failure and tried.knob.name != "num_ctas"
        ]
        self._side_finds.extend(confirm_side_finds(of_reduced, self.subjects.other_failures, self._job))

    def _find_workarounds(self, original: KernelCase) -> None:
        self._configs.update(try_configs(original, self._job))
        job = replace(self._job, goal=with_baseline_of(self._job.goal, original))
        self._workarounds.extend(find_workarounds(original, self._conditions, self._configs, job))
        has_a_cheap_one = any(not row.caution for row in self._workarounds)
        if cure := find_assembler(original, job, thorough=not has_a_cheap_one):
            row, assembler = cure
            self._workarounds.insert(len(self._workarounds) if has_a_cheap_one else 0, row)
            self._paths[str(assembler)] = assembler.path
