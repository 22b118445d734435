"""Whose fault a failure on the GPU is. A control alone convicts nobody: a false hint or a race hides under one too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from triton_repro.gpu.audit import explains, undefined_in
from triton_repro.gpu.controls import STAGE_SWITCHES, guilty_pass
from triton_repro.gpu.runner import Audit
from triton_repro.gpu.sanitizer import Sanitized
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.variation import INTERPRETER, Place, Variation
from triton_repro.toolchains.assemblers import Assembler

KERNEL, COMPILER, UNKNOWN = "kernel", "compiler", "unknown"

_STAGES = {
    "ptxas": "The same PTX is right when ptxas does not optimise it. That points at ptxas, or else at PTX that breaks "
    "a rule on which ptxas relies.",
    "LLVM": "It is right when LLVM does not optimise, and wrong when only ptxas does not. That points at LLVM, "
    "or else at IR from Triton that is right only by luck.",
    "Triton": "Switching off the optimisers of LLVM and of ptxas changes nothing. That points at Triton's own passes.",
}
_ONLY_THE_INTERPRETER = (
    "No way to compile that was tried mends it. That points at Triton's front end or at a pass that cannot be left "
    "out, or else at the interpreter."
)


@dataclass(frozen=True)
class Diagnosis:
    """All that was run to tell whose fault it is."""

    failure: Failure
    audit: Audit
    controls: Sequence[Variation] = ()  # those that work, the one in use first
    failing: Sequence[str] = ()  # the names of the switches under which it fails just the same
    sanitized: Sanitized | None = None  # the launch that faults
    sanitized_control: Sanitized | None = None
    has_hints: bool = False
    synchronises: bool = False  # programs may wait for each other
    is_flaky: bool = False
    depends_on_order: bool = False
    # Whether the interpreter differs from the launch and agrees with the control. None: it cannot say.
    witnessed: bool | None = None
    assembler: Assembler | None = None  # another ptxas, with which the same PTX is right
    sources: Mapping[Variation, str] = field(default_factory=dict)  # where a reader gets each other ptxas
    passes: Sequence[Variation] = ()  # without any one of these it is right

    @property
    def line(self) -> int | None:
        """The one to look at first."""
        found = [each.line for each in (self.sanitized, self.sanitized_control) if each and each.line]
        flaws = sorted(self.audit.flaws, key=lambda flaw: flaw.kind == "hint")
        return next(iter([*found, *(flaw.line for flaw in flaws)]), None)

    @property
    def blame(self) -> str:
        if explains(self.audit, self.failure):
            return KERNEL
        # What no control changes may be a miscompile all the same, so only a flaw convicts the kernel.
        if not self.controls or (self.sanitized_control and self.sanitized_control.error):
            return UNKNOWN
        return UNKNOWN if self._doubt() else COMPILER

    @property
    def guilty_pass(self) -> Variation | None:
        return guilty_pass(self.passes) if self.stage == "Triton" else None

    @property
    def cures(self) -> list[Variation]:
        """The controls whose results are known to be right, and not only different."""
        if self.blame == KERNEL or (self.failure.kind is Kind.MISMATCH and not self._is_right):
            return []
        return [control for control in self.controls if control.place not in (Place.RELEASE, Place.INTERPRETER)]

    @property
    def stage(self) -> str | None:
        if self.blame != COMPILER or self.is_flaky:  # slower code hides a race, whoever made it
            return None
        if self.assembler:
            return "ptxas"
        working = {control.name for control in self.controls if control.place is not Place.RELEASE}
        for name, stage in STAGE_SWITCHES.items():
            if name in working:
                return stage
            if name not in self.failing:
                return None
        return "Triton" if working else None

    def sentences(self, place: Callable[[int], str | None]) -> list[str]:
        """`place` names a line of the case for the reader."""
        facts = [f"{at}: {text}." if line and (at := place(line)) else _sentence(text) for line, text in self._facts()]
        return [self._verdict(), *facts, *self._lead()]

    @property
    def _is_right(self) -> bool:
        return bool(self.witnessed) or self.blame == COMPILER

    def _lead(self) -> Iterator[str]:
        if self.stage and self.assembler:
            yield (
                f"The same PTX is right with {self.assembler}, from {self.assembler.source}. That points at ptxas, "
                "which is NVIDIA's, or else at PTX that breaks a rule on which ptxas relies."
            )
        elif self.stage and list(self.controls) == [INTERPRETER]:
            yield _ONLY_THE_INTERPRETER
        elif self.stage:
            yield _STAGES[self.stage]
        if guilty := self.guilty_pass:
            yield f"The lead is pass {guilty.name}: it is wrong, or a later stage mishandles what it makes."
        if self.stage == "Triton" and (others := [each.name for each in self.passes if each != guilty]):
            yield f"It is {'also ' * bool(guilty)}right without any one of these passes: {', '.join(others)}."

    def _doubt(self) -> str | None:
        """What keeps a working control from convicting the compiler."""
        kind, audit = self.failure.kind, self.audit
        if audit.flaws:
            return "the kernel may have a flaw of its own"
        if kind is Kind.HANG and self.synchronises:
            return "programs that wait for each other can hang in one schedule and not in another"
        if kind is Kind.MISMATCH and (undefined := undefined_in(audit)):
            return f"the kernel {undefined}, which gives undefined values"
        if self.witnessed is False:
            return "Triton's interpreter does not side with the control"
        if kind is Kind.MISMATCH and not self.witnessed and audit.steady is False:
            return "rounding alone changes this kernel's results"
        if kind is Kind.MISMATCH and self.depends_on_order:
            return "its results depend on the order of its atomics"
        if audit.is_complete or (kind is Kind.DEVICE and self.sanitized_control and not self.has_hints):
            return None
        return f"{'a false hint or ' * self.has_hints}a race is not ruled out"

    def _verdict(self) -> str:
        if self.blame == KERNEL:
            return "The kernel is the likely cause, not the compiler."
        if self.blame == COMPILER:
            return "The compiler is the likely cause."
        if not self.controls:
            why = "no nearby way to compile avoids it, and no flaw is proven in the kernel"
        else:
            why = self._doubt() or "the checks disagree"
        return f"Cannot tell whether the kernel or the compiler is at fault: {why}."

    def _facts(self) -> Iterator[tuple[int | None, str]]:
        for flaw in self.audit.flaws:
            certain = flaw.sure or flaw.kind in ("alignment", "loop")
            yield flaw.line, flaw.text if certain else f"perhaps {flaw.text}"
        if self.sanitized and self.sanitized.error:
            yield self.sanitized.line, f"compute-sanitizer reports: {self.sanitized.error}"
        if self.controls:
            is_known = self._is_right or self.failure.kind is not Kind.MISMATCH
            hides = "The same launch is right" if is_known else "The same launch gives other results"
            hides = "The failure is hidden" if self.blame == KERNEL else hides
            yield None, f"{hides} with {', or '.join(map(str, self.controls[:4]))}"
            if self.witnessed and self.controls[0] != INTERPRETER:
                yield None, f"Triton's interpreter gives the results of {self.controls[0]}"
        elif self.failing and self.failure.kind is not Kind.MISMATCH:
            yield None, "No nearby option or switch of the compiler avoids it"
        if (checked := self.sanitized_control) and checked.error:
            yield checked.line, f"even with {self.controls[0]}, compute-sanitizer reports: {checked.error}"
        elif self.blame != KERNEL and self.controls and (checked or self.failure.kind is not Kind.MISMATCH):
            found = f"finds nothing with {self.controls[0]}" if checked else "could not be run"
            yield None, f"compute-sanitizer {found}"
        if not self.audit.flaws:
            clean = ", and saw no false hint, stray access or race" if self.audit.programs else ""
            yield None, self.audit.coverage + clean


def _sentence(text: str) -> str:
    return f"{text if text.startswith('compute-') else text[0].upper() + text[1:]}."
