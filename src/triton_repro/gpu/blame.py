"""Decides, from the facts of a diagnosis, whether the kernel or the compiler is at fault.

A control that gives the right result does not prove a compiler bug: it may only hide a race or a false hint.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_repro.gpu.controls import LLVM_SWITCH, PTXAS_SWITCH, is_a_stage_switch, likeliest_pass
from triton_repro.gpu.flaws import Audit, FlawKind
from triton_repro.gpu.sanitizer import Sanitized
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.variation import Place, Variation
from triton_repro.toolchains.assemblers import Assembler
from triton_repro.worker.protocol import FREE_ORDER


class Blame(str, enum.Enum):
    KERNEL = "kernel"
    COMPILER = "compiler"
    UNKNOWN = "unknown"


class Stage(str, enum.Enum):
    """The part of the compiler that the controls point at."""

    PTXAS = "ptxas"
    LLVM = "LLVM"
    TRITON = "Triton"


class Doubt(enum.Enum):
    """Why the compiler is not blamed, although no flaw is proven in the kernel."""

    NO_CONTROL = enum.auto()  # what no control changes may be a miscompile all the same
    POSSIBLE_FLAW = enum.auto()
    PROGRAMS_WAIT = enum.auto()
    UNDEFINED_VALUES = enum.auto()
    INTERPRETER_DISAGREES = enum.auto()
    ROUNDING = enum.auto()
    ORDER_OF_ATOMICS = enum.auto()
    ORDER_OF_COMBINING = enum.auto()
    ORDER_OF_ELEMENTS = enum.auto()
    SMALL_DIFFERENCE = enum.auto()
    UNFINISHED_AUDIT = enum.auto()
    SANITIZER_DISAGREES = enum.auto()


@dataclass(frozen=True)
class Diagnosis:
    """The results of all that was run to tell whose fault it is."""

    failure: Failure
    audit: Audit
    controls: Sequence[Variation] = ()  # those that work, the one in use first
    failing: Sequence[str] = ()  # the names of the switches under which it fails too
    sanitized: Sanitized | None = None  # the launch that faults
    sanitized_control: Sanitized | None = None
    has_hints: bool = False
    synchronises: bool = False  # programs may wait for each other
    is_flaky: bool = False
    depends_on_order: bool = False
    # Whether the interpreter differs from the launch and agrees with the control. None: it cannot say.
    interpreter_confirms: bool | None = None
    assembler: Assembler | None = None  # another ptxas, with which the same PTX is right
    sources: Mapping[Variation, str] = field(default_factory=dict)  # where a reader gets each other ptxas
    passes: Sequence[Variation] = ()  # without any one of these it is right
    audited_grid: tuple[int, ...] | None = None  # a smaller one with which it fails too, if the audit is of that
    mends_the_check: str | None = None  # the control with which the program's own check passes
    is_generated: bool = False  # by Inductor

    @property
    def blame(self) -> Blame:
        if self.audit.explains(self.failure):
            return Blame.KERNEL
        return Blame.UNKNOWN if self.doubt else Blame.COMPILER

    @property
    def doubt(self) -> Doubt | None:
        """Return the first reason not to blame the compiler."""
        if not self.controls:
            return Doubt.NO_CONTROL
        if self.audit.flaws:
            return Doubt.POSSIBLE_FLAW
        if self.failure.kind is Kind.HANG and self.synchronises:
            return Doubt.PROGRAMS_WAIT
        if self.interpreter_confirms is False:
            return Doubt.INTERPRETER_DISAGREES
        if self.is_a_wrong_result and (doubt := self._doubt_of_the_results()):
            return doubt
        if not self._has_checked_the_whole_grid():
            return Doubt.UNFINISHED_AUDIT
        if self.sanitized_control and self.sanitized_control.error:
            return Doubt.SANITIZER_DISAGREES
        return None

    @property
    def is_a_wrong_result(self) -> bool:
        return self.failure.kind is Kind.MISMATCH

    @property
    def controls_are_right(self) -> bool:
        """Return whether the controls are known to give right results, and not only different ones."""
        return not self.is_a_wrong_result or bool(self.interpreter_confirms) or self.blame is Blame.COMPILER

    @property
    def workarounds(self) -> list[Variation]:
        """List the controls that the user can compile with, and that are known to be right."""
        if self.blame is Blame.KERNEL or not self.controls_are_right:
            return []
        usable = [control for control in self.controls if control.place not in (Place.RELEASE, Place.INTERPRETER)]
        only_hides_it = [control for control in usable if self.is_flaky and is_a_stage_switch(control)]
        return [control for control in usable if control not in only_hides_it]

    @property
    def stage(self) -> Stage | None:
        """Return the latest stage that makes the difference. A stage is named only if the later ones are cleared."""
        if self.blame is not Blame.COMPILER:
            return None
        if self.is_flaky:  # slower code hides a race, whoever made it
            return self._stage_of_a_flaky_failure()
        if self.assembler:
            return Stage.PTXAS
        working = {control.name for control in self.controls if control.place is not Place.RELEASE}
        for switch, stage in ((PTXAS_SWITCH, Stage.PTXAS), (LLVM_SWITCH, Stage.LLVM)):
            if switch in working:
                return stage
            if switch not in self.failing:
                return None
        return Stage.TRITON if working else None

    @property
    def likeliest_pass(self) -> Variation | None:
        return likeliest_pass([*self.passes, *self._switches()]) if self.stage is Stage.TRITON else None

    @property
    def line(self) -> int | None:
        """Return the line to look at first: the sanitizer's, or else a flaw's. A false hint comes last."""
        for found in (self.sanitized, self.sanitized_control):
            if found and found.line:
                return found.line
        flaws = sorted(self.audit.flaws, key=lambda flaw: flaw.kind is FlawKind.HINT)
        return flaws[0].line if flaws else None

    def _switches(self) -> list[Variation]:
        return [control for control in self.controls if control.place is not Place.PASS]

    def _stage_of_a_flaky_failure(self) -> Stage | None:
        if self.assembler:
            return Stage.PTXAS
        return Stage.TRITON if likeliest_pass([*self.passes, *self._switches()]) else None

    def _doubt_of_the_results(self) -> Doubt | None:
        if self.audit.has_open_order:
            return Doubt.ORDER_OF_COMBINING
        if self.audit.inexact == FREE_ORDER:
            return Doubt.ORDER_OF_ELEMENTS
        if self.audit.undefined:
            return Doubt.UNDEFINED_VALUES
        if self.audit.steady is False and not self.interpreter_confirms:
            return Doubt.ROUNDING
        if self.depends_on_order:
            return Doubt.ORDER_OF_ATOMICS
        return None

    def _has_checked_the_whole_grid(self) -> bool:
        """Accept a complete audit or, for a fault, the sanitizer. That knows nothing of hints, though."""
        if self.audit.is_complete:
            return True
        return self.failure.kind is Kind.DEVICE and self.sanitized_control is not None and not self.has_hints
