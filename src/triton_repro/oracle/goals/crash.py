"""The compiler dies or throws, or its front end refuses the kernel."""

from triton_repro.model.case import Case
from triton_repro.model.failure import Kind
from triton_repro.model.identity import DAMAGED_MEMORY, PASS_FAILED, is_memory_fault
from triton_repro.oracle.goal import Goal, ScriptCheck, ScriptRun
from triton_repro.runners.runner import StopPoint


class Crash(Goal):
    @property
    def stop_after(self) -> StopPoint:
        step = self.failure.step
        if step is None:
            return StopPoint(self.failure.stage)
        return StopPoint(self.failure.stage, step.binding, step.occurrence)

    def script_check(self, case: Case) -> ScriptCheck:
        if is_memory_fault(self.failure):
            return ScriptCheck(_shows_a_memory_fault)
        if self.failure.kind is Kind.SIGNAL:
            return ScriptCheck(_shows_a_signal)
        return super().script_check(case)


def _shows_a_signal(run: ScriptRun) -> bool:
    """Look for a signal, or for the error into which Triton's pass manager turns one."""
    return run.returncode < 0 or PASS_FAILED in run.stdout + run.stderr


def _shows_a_memory_fault(run: ScriptRun) -> bool:
    return _shows_a_signal(run) or bool(DAMAGED_MEMORY.search(run.stdout + run.stderr))
