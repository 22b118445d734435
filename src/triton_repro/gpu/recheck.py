"""Checks of a reduced launch that are too slow for every candidate. They may settle what the original left open."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from triton_repro.gpu.audit import audit_of
from triton_repro.gpu.blame import Blame, Diagnosis
from triton_repro.gpu.controls import under
from triton_repro.gpu.diagnose import interpreter_confirms, sanitize_control
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.hints import has_hints
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sanitizer import sanitize
from triton_repro.model.case import Case, KernelCase, launch_of
from triton_repro.model.variation import INTERPRETER, REPEAT
from triton_repro.runners.context import Context
from triton_repro.system.tasks import Task

T = TypeVar("T")

_FINAL_AUDIT_SECONDS = 20.0


class Rechecker:
    """Checks the results of one reduction, and remembers what it has found of each."""

    def __init__(self, launch: DiagnosedLaunch, start: KernelCase, runner: GpuRunner, context: Context) -> None:
        self._original = launch.diagnosis
        self._start = start
        self._runner = runner
        self._context = context
        self._diagnoses: dict[Case, Diagnosis] = {}

    def diagnosis_of(self, case: Case) -> Diagnosis:
        """Return what `holds` has found of this case, or else the original's diagnosis."""
        return self._diagnoses.get(case, self._original)

    def holds(self, case: KernelCase) -> bool:
        """Return whether the case still fails for the original's reason."""
        with contextlib.ExitStack() as cleanup:
            checks = [cleanup.enter_context(_beside(check, case)) for check in self._checks()]
            if self._original.blame is not Blame.KERNEL:
                diagnosis = self._diagnose_in_full(case)
                self._diagnoses[case] = diagnosis
                if diagnosis.audit.flaws and not self._original.audit.flaws:
                    return case == self._start  # or else the reduction may have brought the flaw in
            return all(check.result() for check in checks)

    def _diagnose_in_full(self, case: KernelCase) -> Diagnosis:
        """Audit all of a case, as only a small one can be, and sanitize it under its control."""
        diagnosis = self._original
        control = launch_of(case).control
        with contextlib.ExitStack() as cleanup:
            sanitizing = None
            if control and control not in (REPEAT, INTERPRETER):
                sanitizing = cleanup.enter_context(
                    _beside(sanitize_control, case, control, self._runner, self._context)
                )
            results = cleanup.enter_context(self._runner.results_file())
            wanted_results = results if control else None
            audit = audit_of(case, diagnosis.failure, self._runner, _FINAL_AUDIT_SECONDS, results=wanted_results)
            confirms = interpreter_confirms(case, audit, results, self._runner)
            if sanitizing:
                diagnosis = replace(diagnosis, sanitized_control=sanitizing.result())
        if audit.flaws and not diagnosis.audit.flaws:
            return replace(diagnosis, audit=audit)
        if audit.flaws or not audit.is_complete:
            return diagnosis
        if confirms is None:
            confirms = diagnosis.interpreter_confirms
        return replace(
            diagnosis, audit=audit, audited_grid=None, has_hints=has_hints(case), interpreter_confirms=confirms
        )

    def _checks(self) -> Iterator[Callable[[KernelCase], bool]]:
        """Yield the checks that the original passes."""
        original = self._original
        if original.blame is Blame.KERNEL:
            if original.sanitized and original.sanitized.line:
                yield self._faults_at_the_same_access
            return
        if original.sanitized_control and not original.sanitized_control.error:
            yield self._is_clean_under_control
        if original.is_a_wrong_result and len(original.controls) > 1 and not original.interpreter_confirms:
            yield self._a_second_control_agrees

    def _faults_at_the_same_access(self, case: KernelCase) -> bool:
        found = sanitize(case, self._runner.toolchain)
        if found is None:
            return True
        origin = case.origins.get(found.line) if found.line else None
        return origin is not None and origin.line == self._original.line

    def _is_clean_under_control(self, case: KernelCase) -> bool:
        found = sanitize_control(case, self._original.controls[0], self._runner, self._context)
        return found is None or found.error is None

    def _a_second_control_agrees(self, case: KernelCase) -> bool:
        """Check that a second control agrees with the first.

        With only one, the difference could be a rounding error that the reduction made larger.
        """
        return any(self._runner.run(under(control, case)).passed for control in self._original.controls[1:])


@contextlib.contextmanager
def _beside(function: Callable[..., T], *arguments: object) -> Iterator[Task[T]]:
    """Run a task beside the block, and stop it when the block ends. The sanitizer must not go on using the GPU."""
    task = Task(function, *arguments)
    try:
        yield task
    finally:
        task.cancel()
