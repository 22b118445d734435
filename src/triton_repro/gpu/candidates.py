"""Does this candidate fail on the GPU as the original did, and for the same reason?

Candidates are audited and compiled side by side. The GPU takes only the one whose answer is needed next,
since a fault costs its context.
"""

import collections
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.audit import audit_of, is_a_witness
from triton_repro.gpu.blame import KERNEL, Diagnosis
from triton_repro.gpu.controls import under
from triton_repro.gpu.diagnose import short_wait
from triton_repro.gpu.runner import Audit, Flaw, GpuRunner
from triton_repro.gpu.sources import sources_of
from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.identity import is_same_by_address
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, on_cancel, wait_until_wanted

_AUDIT_SECONDS = 1.0
_HANG_AUDIT_SECONDS = 0.4
_SIGHTINGS = 3  # of a wrong result, so that no candidate wins by luck


class CandidateTest:
    """`diagnosis` counts lines as the origins of the candidates do."""

    def __init__(
        self, original: KernelCase, diagnosis: Diagnosis, runner: GpuRunner, control_runner: GpuRunner
    ) -> None:
        self._diagnosis, self._runner, self._control_runner = diagnosis, runner, control_runner
        self._is_kernels = diagnosis.blame == KERNEL
        # A wrong result carries its control with it, and a flawed kernel has no need to be right under one.
        needs_control = diagnosis.controls and not self._is_kernels and diagnosis.failure.kind is not Kind.MISMATCH
        self._control = diagnosis.controls[0] if needs_control else None
        self._kept = _flaws_to_keep(diagnosis) if self._is_kernels else []
        lines = [flaw.line for flaw in self._kept] or [diagnosis.line or 0]
        self._sources = {line: sources_of(original, line) for line in lines if line and self._is_kernels}
        self._audits: dict[KernelCase, Audit] = {}

    def run(self, case: KernelCase) -> Outcome:
        """A failure only if it is the original's."""
        compiling = Task(lambda: self._runner.compile(case, is_a_guess=True))
        with on_cancel(compiling.cancel), self._runner.results_file() as results:
            audit = self._audits[case] = self._audit(case, results)
            if objection := self._objection(case, audit) or self._doubt_of_the_interpreter(case, audit, results):
                compiling.cancel()
                return Outcome(unknown=objection)
        compiled = compiling.result()
        if compiled.passed and self._control and not self._control_runner.compile(under(self._control, case)).passed:
            return Outcome(unknown="it does not compile under the control")
        if not compiled.passed:
            return compiled
        wait_until_wanted()
        facts = replace(compiled.facts, extents=audit.extents if audit.is_complete else ())
        failure = self._launch(case, audit)
        return Outcome(failure, None if failure else "it does not fail in the same way", facts)

    def keeps_the_flaws(self, case: KernelCase) -> bool:
        """For a case that failed the same way, once its lines can be traced back."""
        flaws = {(flaw.kind, getattr(case.origins.get(flaw.line), "line", None)) for flaw in self._audits[case].flaws}
        known = {(flaw.kind, flaw.line) for flaw in self._diagnosis.audit.flaws}
        return {(flaw.kind, flaw.line) for flaw in self._kept} <= flaws <= known and all(
            any(place.line == old and sources.are_kept_by(sources_of(case, new)) for new, place in case.origins.items())
            for old, sources in self._sources.items()
        )

    def _audit(self, case: KernelCase, results: Path) -> Audit:
        original, failure = self._diagnosis.audit, self._diagnosis.failure
        if failure.kind is Kind.HANG:
            seconds = _HANG_AUDIT_SECONDS
        else:
            seconds = _AUDIT_SECONDS + 2 * original.seconds * bool(self._kept or launch_of(case).control == INTERPRETER)
        first = self._diagnosis.sanitized.program if self._diagnosis.sanitized else ()
        is_shaken = failure.kind is Kind.MISMATCH and (not self._is_kernels or launch_of(case).control == INTERPRETER)
        return audit_of(case, failure, self._runner, seconds, first, results if is_shaken else None)

    def _doubt_of_the_interpreter(self, case: KernelCase, audit: Audit, results: Path) -> str | None:
        if self._diagnosis.audit.steady and audit.steady is False:
            return "rounding or masked lanes change its results"
        if launch_of(case).control != INTERPRETER:
            return None
        is_sure = audit.is_complete and is_a_witness(audit, case) and self._runner.interprets_alike(case, results)
        return None if is_sure else "the interpreter is no reference for it"

    def _objection(self, case: KernelCase, audit: Audit) -> str | None:
        """What can be said before lines are traced back, which spares the GPU."""
        original = self._diagnosis.audit
        kinds, known, kept = (
            collections.Counter(flaw.kind for flaw in flaws) for flaws in (audit.flaws, original.flaws, self._kept)
        )
        if audit.gave_up and not original.gave_up:
            return audit.gave_up
        if kinds - known or kept - kinds:
            return "it has other flaws than the original"
        for old in self._kept:
            alike = (sources_of(case, flaw.line) for flaw in audit.flaws if flaw.kind == old.kind)
            if not any(map(self._sources[old.line].are_kept_by, alike)):
                return "its flaw has another cause"
        if audit.hazards - original.hazards and (not self._is_kernels or self._diagnosis.failure.kind is Kind.MISMATCH):
            return "it has a hazard that the original lacks"
        return None

    def _launch(self, case: KernelCase, audit: Audit) -> Failure | None:
        wanted, timeout = self._diagnosis.failure, self._runner.limits.timeout
        if wanted.kind is Kind.HANG or audit.is_complete:  # or it may be a large, slow launch
            timeout = short_wait(timeout)
        # The control goes first, so that the context which the failure costs is made anew during the next compile.
        if self._control and not self._control_runner.launch(under(self._control, case), Request(timeout)).passed:
            return None
        repeat = _SIGHTINGS if wanted.kind is Kind.MISMATCH else 1
        outcome = self._runner.launch(case, Request(timeout, repeat=repeat))
        if outcome.failure is None or not is_same_by_address(wanted, outcome.failure):
            return None
        if repeat > 1 and round(outcome.facts.wrong_rate * max(repeat, launch_of(case).tries)) < repeat:
            return None
        return outcome.failure


def _flaws_to_keep(diagnosis: Diagnosis) -> list[Flaw]:
    """The first of each kind. A misaligned access matters only where that is the fault."""
    first = {flaw.kind: flaw for flaw in reversed(diagnosis.audit.flaws)}
    if "misaligned" not in diagnosis.failure.message:
        first.pop("alignment", None)
    if "assertion" in first:
        return [first["assertion"]]  # nothing after it runs
    if len(first) > 1 and diagnosis.failure.kind is not Kind.MISMATCH:
        first.pop("race", None)
    return list(first.values())
