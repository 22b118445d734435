"""Decides why a check fails, where no launch is left to reduce. Nothing here runs anything."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_repro.gpu.blame import Blame, Doubt
from triton_repro.gpu.compare import Checked
from triton_repro.gpu.program_controls import ProgramControl
from triton_repro.gpu.recorded import Recording
from triton_repro.gpu.reruns import CheckResult
from triton_repro.model.failure import Verdict
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.variation import REPEAT

_WIDEST_GAP_OF_ROUNDING = 2**-4  # a few steps of bfloat16


class Cause(enum.Enum):
    # The compiler is cleared.
    NO_SYNCHRONISATION = enum.auto()
    TF32 = enum.auto()  # the check passes without it
    LAST_BITS = enum.auto()  # the check passes under a control that changes no more than rounding does
    NARROW_SUM = enum.auto()
    ORDER_OF_ATOMICS = enum.auto()
    LEFT_OPEN = enum.auto()
    FLAW = enum.auto()
    THE_SOURCE = enum.auto()  # the kernels do what it says
    A_LEAD = enum.auto()  # there is a strong one, though the interpreter could not follow every kernel
    # It is not.
    A_LAUNCH_DIFFERS = enum.auto()
    A_CONTROL_HIDES_IT = enum.auto()
    NO_RUN_ENDED_ALIKE = enum.auto()
    FLAKY_CHECK = enum.auto()
    UNCHECKED_LAUNCHES = enum.auto()

    @property
    def blame(self) -> Blame:
        return Blame.KERNEL if self.value <= Cause.A_LEAD.value else Blame.UNKNOWN


@dataclass(frozen=True)
class Findings:
    """All that the runs of the program and the replays have shown."""

    recording: Recording
    checked: Sequence[Checked]  # the earliest first
    controls: Mapping[ProgramControl, CheckResult] = field(default_factory=dict)  # each for all kernels
    changed: Sequence[Checked] = ()  # the launches that differ most under a control with which the check passes
    needs_waiting: bool = False  # twice it has passed when each launch was waited for, and twice failed when not
    when_waiting: CheckResult = CheckResult.FAILS  # in the run that has recorded the launches
    without_tf32: CheckResult = CheckResult.UNKNOWN
    bystanders: frozenset[str] = frozenset()  # kernels whose wrong results do not reach the check
    doubts: Mapping[str, Doubt] = field(default_factory=dict)  # by kernel, for a launch that was diagnosed
    compared: Sequence[tuple[str, str]] = ()  # the kernels and parameters that got the check's tensors

    @property
    def is_flaky(self) -> bool:
        """Return whether the check has passed with no control, and waiting does not explain that."""
        return self.when_waiting is CheckResult.PASSES and not self.needs_waiting

    @property
    def passing_control(self) -> ProgramControl | None:
        return next((control for control, result in self.controls.items() if result is CheckResult.PASSES), None)

    @property
    def relevant(self) -> list[Checked]:
        """List the launches that the check may depend on."""
        return [each for each in (*self.checked, *self.changed) if each.kernel not in self.bystanders]

    @property
    def unexplained(self) -> list[Checked]:
        """List the wrong launches for which neither a flaw nor the language's freedom accounts."""
        return [each for each in self.relevant if each.is_wrong and not each.is_flawed and not differs_by_design(each)]

    @property
    def unconfirmed(self) -> list[Checked]:
        """List the launches that agree with no reference, and those of kernels that the interpreter never followed."""
        followed = {each.kernel for each in self.relevant if each.by_the_interpreter}
        return [each for each in self.relevant if each.kernel not in followed or each.verdict is not Verdict.OK]

    @property
    def cause(self) -> Cause:
        if self.needs_waiting:
            return Cause.NO_SYNCHRONISATION
        if self.unexplained:
            return Cause.A_LAUNCH_DIFFERS
        if self.without_tf32 is CheckResult.PASSES and not self.is_flaky:
            return Cause.TF32
        if self.passing_control:
            return self._cause_that_a_control_hides()
        if CheckResult.FAILS not in self.controls.values() or self.when_waiting is CheckResult.UNKNOWN:
            return Cause.NO_RUN_ENDED_ALIKE
        if self.recording.not_recorded or not all(map(_is_accounted_for, self.relevant)):
            return Cause.UNCHECKED_LAUNCHES
        return _own_cause(self.relevant) or self._cause_in_the_source()

    @property
    def culprits(self) -> list[Checked]:
        """List the launches that the cause is about, if it is about some."""
        cause = self.cause
        if cause is Cause.A_LAUNCH_DIFFERS:
            return self.unexplained
        return [each for each in self.changed or self.relevant if _own_cause([each]) is cause]

    def _cause_that_a_control_hides(self) -> Cause:
        """A control may hide a flaw, pick another of the results that the language allows, or only round otherwise."""
        if not self.changed and not self._has_a_mistake_in_every_kernel():  # the control may have mended any of them
            return Cause.A_CONTROL_HIDES_IT
        changed = self.changed or self.relevant
        if not all(each.by_the_interpreter or _own_cause([each]) or rounds_too_much(each) for each in changed):
            return Cause.A_CONTROL_HIDES_IT
        if cause := _own_cause(changed):
            return cause
        if self.changed:
            most = self.changed[0]
            is_rounding = most.audit.steady is False and most.sighting.gap <= _WIDEST_GAP_OF_ROUNDING
            return Cause.LAST_BITS if is_rounding else Cause.A_CONTROL_HIDES_IT
        return Cause.A_LEAD

    def _has_a_mistake_in_every_kernel(self) -> bool:
        kernels = {*self.recording.not_recorded, *(each.kernel for each in self.relevant)}
        with_one = {each.kernel for each in self.relevant if _own_cause([each]) or has_a_strong_lead(each)}
        return bool(kernels) and kernels == with_one

    def _cause_in_the_source(self) -> Cause:
        launches = self.relevant
        has_a_lead = any(map(has_a_strong_lead, launches))
        if not has_a_lead and any(map(rounds_too_much, launches)):
            return Cause.NARROW_SUM
        if not has_a_lead and any(map(varies_with_its_atomics, launches)):
            return Cause.ORDER_OF_ATOMICS
        if self.is_flaky and not has_a_lead:
            return Cause.FLAKY_CHECK
        if not self.unconfirmed:
            return Cause.THE_SOURCE
        return Cause.A_LEAD if has_a_lead else Cause.UNCHECKED_LAUNCHES


def is_strong(lead: Lead) -> bool:
    """Return whether sound programs seldom have such a lead. Many round, and many have a lock."""
    return not lead.kind.is_weak


def has_a_strong_lead(launch: Checked) -> bool:
    return any(map(is_strong, launch.leads))


def rounds_too_much(launch: Checked) -> bool:
    """Return whether it adds up in a narrow type, so that rounding alone takes its results past our tolerance."""
    has_a_narrow_sum = any(lead.kind is LeadKind.NARROW_SUM for lead in launch.leads)
    return has_a_narrow_sum and launch.audit.steady is False


def varies_with_its_atomics(launch: Checked) -> bool:
    """Return whether it uses the order of its atomics, and two launches give different results."""
    return launch.control == REPEAT and any(lead.kind is LeadKind.ATOMIC_ORDER for lead in launch.leads)


def differs_by_design(launch: Checked) -> bool:
    return rounds_too_much(launch) or varies_with_its_atomics(launch)


def _own_cause(launches: Sequence[Checked]) -> Cause | None:
    # The interpreter makes no use of hints, so a false one has done no harm in a launch that agrees with it.
    if any(each.is_flawed and not each.by_the_interpreter for each in launches):
        return Cause.FLAW
    return Cause.LEFT_OPEN if any(each.has_any_result for each in launches) else None


def _is_accounted_for(launch: Checked) -> bool:
    """Return whether it agrees with a reference, or has a reason of its own not to."""
    return launch.verdict is Verdict.OK or launch.is_flawed or has_a_strong_lead(launch) or differs_by_design(launch)
