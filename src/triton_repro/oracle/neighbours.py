"""How kernels fare on the releases nearby. The reducer's controls hand these answers on to the explanation."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import REPORT
from triton_repro.oracle.variations.releases import NearbyReleases

OutcomesByRelease = Mapping[Version, Mapping[Case, Outcome]]


class Neighbours(NearbyReleases):
    def __init__(self, job: Job) -> None:
        super().__init__(job.runner, job.context, job.finding.triton)
        self._job = job
        self._outcomes = job.on_releases

    def outcome(self, version: Version, case: Case) -> Outcome:
        """Run the case on that release, once.

        A failure has no symbols yet: they take a second, and two failures of one release compare without.
        """
        known = self._outcomes.setdefault(version, {})
        if case not in known:
            try:
                oracle = self._job.oracle(REPORT, runner=self.runner(version))
                known[case] = replace(oracle.answer(case, self._job.context.deadline.check).outcome, facts=Facts())
            except ReproError as error:
                return Outcome(unknown=error.cause)
        return known[case]

    def settled(self) -> OutcomesByRelease:
        """Return the outcomes that others can rely on. A flaky failure needs more tries than a control takes."""
        return self._outcomes if self._job.finding.rate == 1 else {}
