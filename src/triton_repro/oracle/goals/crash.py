"""The compiler dies, or throws."""

import subprocess
from typing import ClassVar

from triton_repro.model.failure import Kind
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import StopPoint

_TITLES = {
    Kind.ASSERTION: "Assertion failure",
    Kind.LLVM_ERROR: "LLVM error",
    Kind.VERIFIER: "Invalid IR",
    Kind.EXCEPTION: "Exception",
    Kind.PTXAS: "ptxas refused Triton's PTX",
}
_SIGNALS = {"SIGSEGV": "Segmentation fault", "SIGABRT": "Abort", "SIGFPE": "Arithmetic fault", "SIGBUS": "Bus error"}


class Crash(Goal):
    kinds: ClassVar[tuple[Kind, ...]] = (Kind.SIGNAL, *_TITLES)

    @property
    def stop_after(self) -> StopPoint:
        stage, step = self.failure.stage, self.failure.step
        return StopPoint(stage, step.binding, step.occurrence) if step else StopPoint(stage)

    def shows_in(self, result: subprocess.CompletedProcess[str]) -> bool:
        if self.failure.kind is Kind.SIGNAL:
            return result.returncode < 0 or "PassManager::run failed" in result.stdout + result.stderr
        return super().shows_in(result)

    @property
    def title(self) -> str:
        signal = self.failure.signal
        return _TITLES.get(self.failure.kind) or f"{_SIGNALS.get(signal or '', 'Crash')} ({signal})"

    @property
    def is_a_find(self) -> bool:
        return self.failure.stage != "frontend" or bool(self.failure.signal)


class FrontEndError(Crash):
    """Triton's Python refuses the kernel, or stumbles over it."""

    kinds = (Kind.FRONTEND,)
    title = "Error"
    advice = "mend the line shown above. Report it only if you think that the kernel is valid, or the message poor."
    is_a_find = False  # most candidates of a reduction end so

    @property
    def blame(self) -> str:
        if self.failure.blames_kernel:
            return "Triton refused this on purpose: it looks like a mistake in the kernel, not a compiler bug."
        return "Check that line first: the front end stumbled over it, often on a mistake that it fails to explain."
