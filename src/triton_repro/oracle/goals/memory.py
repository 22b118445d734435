"""A pass touches memory that is not its own. What then happens depends on the heap, and differs from run to run."""

import subprocess

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.oracle.goals.crash import Crash
from triton_repro.runners.diagnosis import DAMAGED_MEMORY


class MemoryFault(Crash):
    """Two segfaults are told apart by their stacks. An allocator's stack says nothing, so there the pass decides."""

    @classmethod
    def owns(cls, failure: Failure) -> bool:
        return _is_damage(failure) or (failure.kind is Kind.SIGNAL and failure.signal in ("SIGSEGV", "SIGBUS"))

    def is_same(self, seen: Failure) -> bool:
        bindings = {failure.step and failure.step.binding for failure in (self.failure, seen)}
        return len(bindings) == 1 if self._is_another_surface(seen) else super().is_same(seen)

    def compare(self, seen: Failure) -> Verdict:
        if self._is_another_surface(seen):
            return Verdict.SAME if seen.pass_name == self.failure.pass_name else Verdict.UNKNOWN
        return super().compare(seen)

    def _is_another_surface(self, seen: Failure) -> bool:
        return self.owns(seen) and seen.stage == self.failure.stage and (_is_damage(seen) or _is_damage(self.failure))

    def shows_in(self, result: subprocess.CompletedProcess[str]) -> bool:
        output = result.stdout + result.stderr
        return result.returncode < 0 or "PassManager::run failed" in output or bool(DAMAGED_MEMORY.search(output))

    @property
    def title(self) -> str:
        return "Memory fault" if _is_damage(self.failure) else super().title


def _is_damage(failure: Failure) -> bool:
    return failure.kind in Crash.kinds and bool(DAMAGED_MEMORY.search(failure.message))
