"""Checks of a reduced launch that are too slow for every candidate. They may settle what the original left open."""

from collections.abc import Callable
from dataclasses import replace

from triton_repro.gpu.audit import audit_of, has_hints
from triton_repro.gpu.blame import KERNEL, Diagnosis
from triton_repro.gpu.controls import under
from triton_repro.gpu.diagnose import sanitize_control, witness
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sanitizer import sanitize
from triton_repro.model.case import Case, KernelCase, launch_of
from triton_repro.model.failure import Kind
from triton_repro.model.variation import INTERPRETER, REPEAT
from triton_repro.runners.context import Context
from triton_repro.system.tasks import Task

_FINAL_AUDIT_SECONDS = 20.0


class Rechecker:
    def __init__(self, launch: DiagnosedLaunch, start: KernelCase, runner: GpuRunner, context: Context) -> None:
        self._failure = launch.failure
        self._diagnosis = launch.diagnosis
        self._start = start
        self._runner = runner
        self._context = context
        self._diagnoses: dict[Case, Diagnosis] = {}

    def diagnosis_of(self, case: Case) -> Diagnosis:
        """Return what `holds` has found of this case, or else the original's diagnosis."""
        return self._diagnoses.get(case, self._diagnosis)

    def holds(self, case: KernelCase) -> bool:
        """Return whether the case still fails for the original's reason."""
        checks = [Task(check, case) for check in self._checks()]
        if self._diagnosis.blame != KERNEL:
            diagnosis = self._diagnoses[case] = self._diagnose_in_full(case)
            if diagnosis.audit.flaws and not self._diagnosis.audit.flaws:
                return case == self._start  # or else the reduction may have brought the flaw in
        return all(check.result() for check in checks)

    def _diagnose_in_full(self, case: KernelCase) -> Diagnosis:
        """Audit all of a case, as only a small one can be, and sanitize it under its control."""
        diagnosis = self._diagnosis
        control = launch_of(case).control
        sanitizing = None
        if control and control not in (REPEAT, INTERPRETER):
            sanitizing = Task(sanitize_control, case, control, self._runner, self._context)
        with self._runner.results_file() as results:
            compared = results if control else None
            audit = audit_of(case, self._failure, self._runner, _FINAL_AUDIT_SECONDS, (), compared)
            witnessed = witness(case, audit, results, self._runner)
        if sanitizing:
            diagnosis = replace(diagnosis, sanitized_control=sanitizing.result())
        if audit.flaws and not diagnosis.audit.flaws:
            return replace(diagnosis, audit=audit)
        if audit.is_complete and not audit.flaws:
            witnessed = diagnosis.witnessed if witnessed is None else witnessed
            return replace(diagnosis, audit=audit, has_hints=has_hints(case), witnessed=witnessed)
        return diagnosis

    def _checks(self) -> list[Callable[[KernelCase], bool]]:
        """Choose the checks that the original passes."""
        diagnosis = self._diagnosis
        if diagnosis.blame == KERNEL:
            return [self._faults_at_the_same_access] if diagnosis.sanitized and diagnosis.sanitized.line else []
        checks: list[Callable[[KernelCase], bool]] = []
        if diagnosis.sanitized_control and not diagnosis.sanitized_control.error:
            checks.append(self._is_clean_under_control)
        if self._failure.kind is Kind.MISMATCH and len(diagnosis.controls) > 1 and not diagnosis.witnessed:
            checks.append(self._a_second_control_agrees)
        return checks

    def _faults_at_the_same_access(self, case: KernelCase) -> bool:
        found = sanitize(case, self._runner.toolchain)
        if found is None:
            return True
        origin = case.origins.get(found.line or 0)
        return (origin.line if origin else None) == self._diagnosis.line

    def _is_clean_under_control(self, case: KernelCase) -> bool:
        found = sanitize_control(case, self._diagnosis.controls[0], self._runner, self._context)
        return found is None or found.error is None

    def _a_second_control_agrees(self, case: KernelCase) -> bool:
        """Rule out that the difference is rounding that an edit has blown up."""
        return any(self._runner.run(under(control, case)).passed for control in self._diagnosis.controls[1:])
