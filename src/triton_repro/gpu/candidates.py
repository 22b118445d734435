"""Tests whether a candidate fails on the GPU as the original did, and for the same reason.

Candidates are audited and compiled side by side. The GPU takes only the one whose answer is needed next,
since a fault costs its context.

Unless the kernel is to blame, a candidate must be right under the control, and may bring in no race, stray access or
undefined value. If it is to blame, the flaw must stay at the same statement, fed by the same tensors and arguments.
"""

import collections
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.audit import audit_of
from triton_repro.gpu.blame import Blame, Diagnosis
from triton_repro.gpu.controls import under
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind, is_valid_reference
from triton_repro.gpu.reports import MISALIGNED_ADDRESS
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sources import Sources, sources_of
from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, Variation
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, on_cancel, wait_until_wanted

_AUDIT_SECONDS = 1.0
_HANG_AUDIT_SECONDS = 0.4
_WRONG_LAUNCHES = 3  # that a wrong result must show in, so that no candidate wins by luck


class CandidateTest:
    """The origins of each candidate must lead to the lines of `original`, which `diagnosis` counts."""

    def __init__(
        self, original: KernelCase, diagnosis: Diagnosis, runner: GpuRunner, control_runner: GpuRunner
    ) -> None:
        self._diagnosis = diagnosis
        self._runner = runner
        self._control_runner = control_runner
        self._blames_kernel = diagnosis.blame is Blame.KERNEL
        self._control = _control_to_pass(diagnosis)
        self._kept = _flaws_to_keep(diagnosis)
        self._sources = _sources_to_keep(original, diagnosis)
        self._audits: dict[KernelCase, Audit] = {}  # for `keeps_the_flaws`

    def run(self, case: KernelCase) -> Outcome:
        """Audit, compile and launch a candidate. It has a failure only if that can have the original's cause."""
        compiling = Task(lambda: self._runner.compile(case, is_a_guess=True))
        with on_cancel(compiling.cancel), self._runner.results_file() as results:
            audit = self._audit(case, results)
            self._audits[case] = audit
            if objection := self._objection(case, audit) or self._objection_to_the_results(case, audit, results):
                compiling.cancel()
                return Outcome(unknown=objection)
        compiled = compiling.result()
        if not compiled.passed:
            return compiled
        if self._control and not self._control_runner.compile(under(self._control, case)).passed:
            return Outcome(unknown="it does not compile under the control")
        wait_until_wanted()
        facts = replace(compiled.facts, extents=audit.extents if audit.is_complete else ())
        if failure := self._launch(case, audit):
            return Outcome(failure, facts=facts)
        return Outcome(unknown="it does not fail in the same way", facts=facts)

    def keeps_the_flaws(self, case: KernelCase) -> bool:
        """Return whether a failing candidate has the original's flaws, at the same statements, and no others."""
        original_lines = {line: place.line for line, place in case.origins.items()}
        found = {(flaw.kind, original_lines.get(flaw.line)) for flaw in self._audits[case].flaws}
        needed = {(flaw.kind, flaw.line) for flaw in self._kept}
        allowed = {(flaw.kind, flaw.line) for flaw in self._diagnosis.audit.flaws}
        if not needed <= found <= allowed:
            return False
        for old_line in self._sources:
            new_lines = [line for line, origin in original_lines.items() if origin == old_line]
            if not self._keeps_the_cause(old_line, case, new_lines):
                return False
        return True

    def _keeps_the_cause(self, old_line: int, case: KernelCase, new_lines: Iterable[int]) -> bool:
        """Return whether one of the candidate's lines is fed by the same parameters as a line of the original."""
        return any(self._sources[old_line].are_kept_by(sources_of(case, line)) for line in new_lines)

    def _audit(self, case: KernelCase, results: Path) -> Audit:
        diagnosis = self._diagnosis
        control_is_the_interpreter = launch_of(case).control == INTERPRETER
        if diagnosis.failure.kind is Kind.HANG:
            seconds = _HANG_AUDIT_SECONDS
        elif self._kept or control_is_the_interpreter:  # it must get as far as the original's audit did
            seconds = _AUDIT_SECONDS + 2 * diagnosis.audit.seconds
        else:
            seconds = _AUDIT_SECONDS
        first = diagnosis.sanitized.program if diagnosis.sanitized else ()
        needs_results = diagnosis.is_a_wrong_result and (control_is_the_interpreter or not self._blames_kernel)
        wanted_results = results if needs_results else None
        return audit_of(case, diagnosis.failure, self._runner, seconds, first=first, results=wanted_results)

    def _objection(self, case: KernelCase, audit: Audit) -> str | None:
        """Say why the audit rules a candidate out. This needs no origins, so it comes first and spares the GPU."""
        original = self._diagnosis.audit
        if audit.gave_up and not original.gave_up:
            return audit.gave_up
        found = _count_kinds(audit.flaws)
        if not _count_kinds(self._kept) <= found <= _count_kinds(original.flaws):
            return "it has other flaws than the original"
        for old in self._kept:
            lines = [flaw.line for flaw in audit.flaws if flaw.kind is old.kind]
            if not self._keeps_the_cause(old.line, case, lines):
                return "its flaw has another cause"
        hazards_matter = self._diagnosis.is_a_wrong_result or not self._blames_kernel
        if hazards_matter and audit.hazards - original.hazards:
            return "it has a hazard that the original lacks"
        return None

    def _objection_to_the_results(self, case: KernelCase, audit: Audit, results: Path) -> str | None:
        """Say why a difference in this candidate's results would prove nothing."""
        if self._diagnosis.audit.steady and audit.steady is False:
            return "rounding or masked lanes change its results"
        if launch_of(case).control != INTERPRETER:
            return None
        if audit.is_complete and is_valid_reference(audit, case) and self._runner.interprets_alike(case, results):
            return None
        return "the interpreter is no reference for it"

    def _launch(self, case: KernelCase, audit: Audit) -> Failure | None:
        """Return how the candidate fails, if it is right under the control. The Oracle compares that failure."""
        ends_at_once_or_never = self._diagnosis.failure.kind is Kind.HANG or audit.is_complete
        timeout = self._runner.short_wait() if ends_at_once_or_never else self._runner.limits.timeout
        # The control goes first, so that the context which the failure costs is made anew during the next compile.
        if self._control and not self._control_runner.launch(under(self._control, case), Request(timeout)).passed:
            return None
        if not self._diagnosis.is_a_wrong_result:
            return self._runner.launch(case, Request(timeout)).failure
        outcome = self._runner.launch(case, Request(timeout, repeat=_WRONG_LAUNCHES))
        launches = max(_WRONG_LAUNCHES, launch_of(case).tries)
        wrong_launches = round(outcome.facts.wrong_rate * launches)
        return outcome.failure if wrong_launches >= _WRONG_LAUNCHES else None


def _count_kinds(flaws: Iterable[Flaw]) -> collections.Counter[FlawKind]:
    return collections.Counter(flaw.kind for flaw in flaws)


def _control_to_pass(diagnosis: Diagnosis) -> Variation | None:
    """Return the control under which each candidate must be right.

    A wrong result carries its control with it, and a flawed kernel has no need to be right under one.
    """
    if diagnosis.is_a_wrong_result or diagnosis.blame is Blame.KERNEL or not diagnosis.controls:
        return None
    return diagnosis.controls[0]


def _flaws_to_keep(diagnosis: Diagnosis) -> list[Flaw]:
    """List the flaws that each candidate must still have: of each kind that can cause the failure, the first."""
    if diagnosis.blame is not Blame.KERNEL:
        return []
    first: dict[FlawKind, Flaw] = {}
    for flaw in diagnosis.audit.flaws:
        first.setdefault(flaw.kind, flaw)
    if FlawKind.ASSERTION in first:
        return [first[FlawKind.ASSERTION]]  # nothing after it runs
    if diagnosis.failure.message != MISALIGNED_ADDRESS:
        first.pop(FlawKind.ALIGNMENT, None)
    if len(first) > 1 and not diagnosis.is_a_wrong_result:
        first.pop(FlawKind.RACE, None)
    return list(first.values())


def _sources_to_keep(original: KernelCase, diagnosis: Diagnosis) -> dict[int, Sources]:
    """Return what feeds each flawed line of the original."""
    if diagnosis.blame is not Blame.KERNEL:
        return {}
    lines = [flaw.line for flaw in _flaws_to_keep(diagnosis)]
    if not lines and diagnosis.line:
        lines = [diagnosis.line]
    return {line: sources_of(original, line) for line in lines}
