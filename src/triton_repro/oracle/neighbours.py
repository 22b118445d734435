"""How kernels fare on the releases nearby. The reducer's controls and the explanation share these answers."""

from dataclasses import replace

from packaging.version import Version

from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Purpose
from triton_repro.oracle.variations.releases import NearbyReleases


class Neighbours(NearbyReleases):
    def __init__(self, job: Job) -> None:
        super().__init__(job.runner, job.workspace, job.finding.triton)
        self._job = job
        self._outcomes: dict[Version, dict[Case, Outcome]] = {}

    def outcome(self, version: Version, case: Case) -> Outcome:
        """A failure has no symbols yet: they take a second, and two failures of one release compare without."""
        known = self._outcomes.setdefault(version, {})
        if case not in known:
            try:
                oracle = self._job.oracle(Purpose.REPORT, runner=self.runner(version))
                known[case] = replace(oracle.answer(case, self._job.workspace.check_the_clock).outcome, facts=Facts())
            except ReproError as error:
                return Outcome(unknown=error.cause)
        return known[case]

    def known(self, version: Version) -> dict[Case, Outcome]:
        """A flaky failure needs more tries than a control takes."""
        return self._outcomes.get(version, {}) if self._job.finding.rate == 1 else {}
