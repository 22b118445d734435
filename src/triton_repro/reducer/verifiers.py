"""Finds the latest case of a search that fails in a fresh process too. Only such a case may ship as verified."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Case, IrCase
from triton_repro.model.failure import Failure
from triton_repro.oracle.verify import verify
from triton_repro.reducer.engine import narrow
from triton_repro.reducer.paths import without_home_paths
from triton_repro.reducer.plan import Plan
from triton_repro.reducer.search import START_SECONDS, Search
from triton_repro.system.tasks import Task

_HANGS_AT_ONCE = 3  # each may take gigabytes


@dataclass(frozen=True)
class Choice:
    """The cases from the start to the one that would ship now."""

    chain: Sequence[Case]
    failure: Failure | None = None  # of the last, if it is verified


@dataclass(frozen=True)
class _Verified:
    case: Case  # in the form in which it ships
    failure: Failure


class Verifier:
    """For a problem that shows when a run ends."""

    def __init__(self, search: Search, plan: Plan) -> None:
        self.uses_the_guard = True  # there is no time for it after the budget or Ctrl-C
        self._search = search
        self._plan = plan
        # Both are keyed by the rate of failure too, since the script states it.
        self._checks: dict[tuple[Case, float], _Verified | None] = {}
        self._started: dict[tuple[Case, float], Task[_Verified | None]] = {}

    def choices(self) -> Iterator[Choice]:
        """Yield ever better founded choices. The latest is the one to ship, also if this is interrupted."""
        cases = self._search.cases
        yield Choice(cases)
        yield from self._walk_back(cases, at_once=1)

    def holds(self, case: Case) -> bool:
        """Return whether the case fails in the same way in a fresh process."""
        return self._verified(case) is not None

    def start(self, case: Case) -> None:
        """Begin to check a case on another core, if there is one."""
        job = self._search.job
        if job.runner.jobs > 1:
            task = Task(self._check, case)
            self._started[case, job.finding.rate] = task
            job.context.cleanup.callback(task.cancel)

    def _walk_back(self, cases: Sequence[Case], at_once: int) -> Iterator[Choice]:
        good = 0
        for good in narrow(cases, self.holds, at_once):
            yield self._choice(cases, good) if good else Choice(cases[:1])
            if good < len(cases) - 1:
                self._require_time_for_a_check()
        if good == 0 and not self._plan.rules.is_extra:
            yield self._choice(cases, 0)

    def _choice(self, cases: Sequence[Case], last: int) -> Choice:
        verified = self._verified(cases[last])
        if verified is None:
            return Choice(cases[: last + 1])
        return Choice([*cases[:last], verified.case], verified.failure)

    def _verified(self, case: Case) -> _Verified | None:
        job = self._search.job
        key = (case, job.finding.rate)
        if key not in self._checks:
            what = "the IR" if isinstance(case, IrCase) else "repro.py"
            how_long = f"it must last {job.min_hang_seconds:g} s" if job.min_hang_seconds else ""
            job.context.listener.working(f"Verifying {what} in a fresh process", how_long)
            started = self._started.pop(key, None)
            self._checks[key] = started.result() if started else self._check(case)
        return self._checks[key]

    def _check(self, case: Case) -> _Verified | None:
        search = self._search
        seconds = self._seconds_to_outlast(case)
        # The search's own oracle would take a case with known IR to end as that IR did.
        case = without_home_paths(self._plan.present(search, case), lambda each: search.new_oracle().shows(each))
        guard = Task(self._plan.guard, case) if self.uses_the_guard else None
        try:
            failure = verify(search.job, case, seconds, ships=not self._plan.rules.is_extra)
            if failure is None or (guard and not guard.result()):
                return None
            return _Verified(case, failure)
        finally:
            if guard:
                guard.cancel()

    def _seconds_to_outlast(self, case: Case) -> float:
        return 0.0

    def _require_time_for_a_check(self) -> None:
        """Do nothing: such a check is quick, and is made even after the budget."""


class HangVerifier(Verifier):
    """For a problem that never ends. The search's short wait shows only that a case is slow."""

    def choices(self) -> Iterator[Choice]:
        cases = self._search.cases
        if self._plan.rules.is_extra:
            del cases[1:-1]
        yield Choice(cases[:1])
        self._require_time_for_a_check()
        at_once = 1
        # The last nearly always holds, and checks beside it would only take its core.
        if len(cases) > 1 and not self.holds(cases[-1]):
            self._require_time_for_a_check()
            at_once = min(self._search.job.runner.jobs, _HANGS_AT_ONCE)
        yield from self._walk_back(cases, at_once)

    def _seconds_to_outlast(self, case: Case) -> float:
        """The user's own case need only last the timeout. Ours must leave no doubt on a faster machine."""
        job = self._search.job
        return job.finding.timeout if case == self._search.cases[0] else job.min_hang_seconds

    def _require_time_for_a_check(self) -> None:
        job = self._search.job
        job.context.deadline.check(job.min_hang_seconds + START_SECONDS)
