"""All that is learned of the reduced kernel by varying the compile and the compiler."""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace

from packaging.version import Version

from triton_repro.explain.assembler import find_assembler
from triton_repro.explain.conditions import Condition, condition_rows, try_conditions
from triton_repro.explain.configs import under_other_configs
from triton_repro.explain.first import FirstAnswer
from triton_repro.explain.releases import ReleaseSurvey, known_releases, question_about
from triton_repro.explain.side_finds import confirm_side_finds
from triton_repro.explain.workarounds import WorkaroundSearch
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Evidence
from triton_repro.model.shrunk import Explanation, SideFind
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
    """Works beside the other stages, and adds to the first answer."""

    def __init__(self, first: FirstAnswer) -> None:
        self._first = first
        self._work: _Work | None = None

    def start(self, subjects: Subjects) -> None:
        """Begin with these cases, unless that has been done. Work on any others is dropped."""
        if self._work:
            if (self._work.subjects.case, self._work.subjects.original) == (subjects.case, subjects.original):
                return
            self._work.cancel()
        self._work = _Work(subjects, self._first)

    def result(self) -> Explanation:
        """Wait for the work that was started last. When time runs out, return what it has."""
        return self._work.result() if self._work else self._first.found


class _Work:
    """Keeps each finding as it comes, so that the budget or Ctrl-C loses none."""

    def __init__(self, subjects: Subjects, first: FirstAnswer) -> None:
        self.subjects = subjects
        self._first = first
        self._job = subjects.job
        self._began = time.monotonic()
        self._conditions: list[Condition] = []
        self._workarounds: list[WorkaroundRow] = []
        self._releases: dict[Version, Evidence] = {}
        self._paths: dict[str, str] = {}
        self._side_finds: list[SideFind] = []
        self._tasks: list[Task[None]] = []
        if self._job.context.deadline.has_time():
            # Other releases need processes of their own, which start while the warm ones work.
            self._tasks.append(Task(self._vary))
            self._tasks.append(Task(self._ask_releases))
        self._job.context.cleanup.callback(self.cancel)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def result(self) -> Explanation:
        context = self._job.context
        complete = False
        try:
            if self._tasks:
                context.listener.working("Looking for triggers and more workarounds")
            for task in self._tasks:
                task.result(context.deadline.check)
            complete = bool(self._tasks)
        except (OutOfTime, CancelledError, KeyboardInterrupt) as cause:  # a time limit cancels tasks
            context.deadline.note_stop(cause)
            self.cancel()
        first = self._first.found
        return replace(
            first,
            conditions=list(condition_rows(list(self._conditions))),
            workarounds=[*first.workarounds, *self._workarounds],
            releases={**first.releases, **self._releases},
            known_releases=known_releases(self._job),
            paths={**first.paths, **self._paths},
            side_finds=list(self._side_finds),
            seconds=time.monotonic() - self._began,
            complete=complete,
            was_cut_short=not complete,
        )

    def _ask_releases(self) -> None:
        subjects = self.subjects
        if self._job.runner.uses_triton:
            question = question_about(subjects.case, subjects.original, self._job)
            known = dict(subjects.nearby)
            for version, evidence in self._first.found.releases.items():
                # The reduction may have shown that the failure is flaky, and then one try was too few.
                if subjects.original and self._job.finding.rate == self._first.job.finding.rate:
                    known[version] = {**known.get(version, {}), subjects.original: evidence.answer.outcome}
            ReleaseSurvey(question, self._job, known, self._releases).run()

    def _vary(self) -> None:
        case = self.subjects.case
        if not isinstance(case, KernelCase):
            return
        self._conditions.extend(try_conditions(case, self._job))
        if isinstance(self.subjects.original, KernelCase):
            self._find_more_workarounds(self.subjects.original)
        # Several CTAs need a store to divide, which a reduced kernel often lacks.
        of_reduced = [
            (tried.case, tried.failure)
            for tried in self._conditions
            if tried.verdict is Verdict.OTHER and tried.failure and tried.knob.name != "num_ctas"
        ]
        self._side_finds.extend(confirm_side_finds(of_reduced, self.subjects.other_failures, self._job))

    def _find_more_workarounds(self, original: KernelCase) -> None:
        first = self._first
        first.wait_for_the_workaround()
        job = replace(self._job, goal=first.job.goal)
        for cure in WorkaroundSearch(original, job).further(first.cures, self._conditions):
            self._workarounds.append(under_other_configs(cure.row, original, cure.variation, first.found.configs, job))
        if first.cures and (other_ptxas := find_assembler(original, job, thorough=False)):
            row, assembler = other_ptxas
            self._workarounds.append(row)
            self._paths[str(assembler)] = assembler.path
