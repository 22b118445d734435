"""Finds out why a program's own check fails. A launch counts only once that check has been tied to it.

1. Each recorded launch is compared with its references.
2. For one that is wrong, the program runs with that kernel's control. A kernel with a flaw has no control that is
   right, so its results are spoiled instead, to see whether they reach the check.
3. If the check passes under a broad control, one more run finds the launches that this control changes most. They are
   compared as in 1 and 2, with a tolerance that is small enough to show that change.
4. If no launch is left, causes.py decides.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.gpu.blame import Blame, Doubt
from triton_repro.gpu.causes import Findings, differs_by_design, has_a_strong_lead
from triton_repro.gpu.compare import SAMPLES, Checked, check_all
from triton_repro.gpu.find_wrong import with_a_control
from triton_repro.gpu.program_controls import EVERY_KERNEL, NO_TF32, ProgramControl, for_the_program
from triton_repro.gpu.recorded import FailedCheck, Recording, launch_suspects
from triton_repro.gpu.replay import Diagnosed, replay_and_diagnose
from triton_repro.gpu.reruns import CheckResult
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sources import line_that_writes
from triton_repro.gpu.verdict_wording import no_launch_to_reduce
from triton_repro.gpu.watch import RunPlan
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.errors import Inconclusive
from triton_repro.model.finding import Suspect
from triton_repro.model.lead import LeadKind
from triton_repro.model.variation import INTERPRETER
from triton_repro.runners.context import Context

_WAITING = RunPlan(record=True)
_MOST_KERNELS = 3  # that are diagnosed at each step
_GAP_MARGIN = 8  # the tolerance is so many times less than the change that it must show
_USUAL_TOLERANCE = 2**-8  # as in worker/gpu/parts.py
_USUAL_TOLERANCES_OF_NARROW_FLOATS = {"bfloat16": 2**-5, "float8": 0.25}
_LEAST_TOLERANCE_OF_A_DOT = 2**-12  # matrix instructions round more than the interpreter can model
# A reduction would settle none of these, and they are no reason to file an issue.
_LEFT_OPEN = (Doubt.ROUNDING, Doubt.ORDER_OF_ATOMICS, Doubt.ORDER_OF_COMBINING)


@dataclass(frozen=True)
class Culprit:
    """The launch that makes the check fail."""

    diagnosed: Diagnosed
    checked: Sequence[Checked]  # all the launches that were examined
    bystanders: frozenset[str]


def find_the_culprit(suspects: Sequence[Suspect], recording: Recording, runner: GpuRunner, context: Context) -> Culprit:
    """Return the launch to reduce. If there is none, raise Inconclusive with the verdict."""
    assert recording.check is not None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(recording.check.reruns.close)
        return _Inquiry(recording.check, recording, runner, context, cleanup).run(suspects)


class _Inquiry:
    def __init__(
        self,
        check: FailedCheck,
        recording: Recording,
        runner: GpuRunner,
        context: Context,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._reruns = check.reruns
        self._when_waiting = check.recording
        self._recording = recording
        self._runner = runner
        self._context = context
        self._cleanup = cleanup
        self._compared = check.recording.ending.compared if check.recording.ending else ()
        self._bystanders: set[str] = set()
        self._doubts: dict[str, Doubt] = {}
        self._wrong_without_hints: set[str] = set()  # kernels

    def run(self, suspects: Sequence[Suspect]) -> Culprit:
        if self._when_waiting.passes:  # it may have been luck
            self._reruns.start(RunPlan())
            self._reruns.start(_WAITING)
        self._context.listener.working("Comparing the launches with their references")
        own = [each for each in suspects if not (each.sighting and each.sighting.is_trial)] or suspects
        checked = check_all(own, self._runner, self._cleanup)
        if diagnosed := self._tie([each for each in checked if not differs_by_design(each)]):
            return self._culprit(diagnosed, checked, suspects)

        self._context.listener.working("Running the program under controls")
        earliest_first = self._without_harmless_hints(checked[::-1])
        findings = self._ask_the_program(Findings(self._recording, earliest_first, compared=self._compared))
        if (control := findings.passing_control) and not _is_settled(findings):
            self._context.listener.working("Finding the launch that the control changes")
            changed = self._changed_by(control)
            closer = check_all(changed or own[:_MOST_KERNELS], self._runner, self._cleanup, in_full=True)
            if diagnosed := self._tie(closer):
                return self._culprit(diagnosed, [*closer, *checked], suspects)
            reaching = [each for each in closer if each.kernel not in self._bystanders] if changed else []
            findings = replace(findings, changed=self._without_harmless_hints(reaching))
        raise no_launch_to_reduce(replace(findings, bystanders=frozenset(self._bystanders), doubts=self._doubts))

    def _without_harmless_hints(self, checked: Sequence[Checked]) -> list[Checked]:
        return [each.without_false_hints() if each.kernel in self._wrong_without_hints else each for each in checked]

    def _culprit(self, diagnosed: Diagnosed, checked: Sequence[Checked], suspects: Sequence[Suspect]) -> Culprit:
        """Add the launches of the autotuner's other configs, which say which of those are wrong."""
        self._reruns.close()
        kernel = diagnosed.suspect.kernel
        trials = [each for each in suspects if each.kernel == kernel and each.sighting and each.sighting.is_trial]
        checked = [*checked, *check_all(trials, self._runner, self._cleanup)]
        return Culprit(diagnosed, checked, frozenset(self._bystanders))

    def _ask_the_program(self, findings: Findings) -> Findings:
        """Add how the check ends when each launch is waited for, under the broad controls, and without TF32."""
        if self._lacks_a_synchronisation(findings.checked):
            return replace(findings, needs_waiting=True)
        controls = self._reruns.start_broad_controls()
        without_tf32 = CheckResult.UNKNOWN
        if _may_be_tf32(findings.checked):
            without_tf32 = self._reruns.start_under({EVERY_KERNEL: NO_TF32}).result().result
        return replace(
            findings,
            when_waiting=self._when_waiting.result,
            controls={control: run.result().result for control, run in controls.items()},
            without_tf32=without_tf32,
        )

    def _lacks_a_synchronisation(self, checked: Sequence[Checked]) -> bool:
        reruns = self._reruns
        if not (self._when_waiting.passes and reruns.run(RunPlan()).fails and reruns.run(_WAITING).passes):
            return False
        if any(each.sighting.on_side_stream for each in checked):
            return True
        # Waiting can hide a flaky miscompile too. A control would hide that as well.
        results = [run.result().result for run in reruns.start_broad_controls().values()]
        return CheckResult.FAILS in results and CheckResult.PASSES not in results

    def _changed_by(self, control: ProgramControl) -> list[Suspect]:
        """Return the launches that differ most under the control, the greatest change first."""
        watched = self._reruns.run(RunPlan(record=True, controls={EVERY_KERNEL: control}, compare=True)).watched
        kept = watched.kept if watched else ()
        records = [record for record in kept if record.can_be_replayed and record.kernel not in self._bystanders]
        records.sort(key=lambda record: -record.gap)
        suspects = launch_suspects(records[:_MOST_KERNELS], self._recording, program_passed=False)
        return [_with_a_tolerance_that_shows_its_gap(suspect) for suspect in suspects]

    def _tie(self, checked: Sequence[Checked]) -> Diagnosed | None:
        """Return a wrong launch that the check is shown to depend on."""
        not_enough_alone: list[tuple[Diagnosed, ProgramControl]] = []
        for wrong in self._wrong_kernels(checked):
            suspect = with_a_control(wrong, self._runner)
            if suspect is None or _may_differ_by_its_own_mistake(wrong, kernel_of(suspect.case)):
                self._reaches_the_check(wrong, wrong.case)
                continue
            control = for_the_program(launch_of(kernel_of(suspect.case)).control or INTERPRETER)
            if control and not wrong.is_flawed:
                self._reruns.start_under({wrong.kernel: control})  # beside the diagnosis
            elif not self._reaches_the_check(wrong, kernel_of(suspect.case)):
                continue
            diagnosed = self._diagnose(suspect)
            if diagnosed is None:
                continue
            if control is None or diagnosed.diagnosis.blame is Blame.KERNEL:
                return diagnosed
            if mended := self._mended_by_one_of(diagnosed, self._controls_for(wrong.kernel, control)):
                return mended
            if self._reaches_the_check(wrong, diagnosed.case):
                not_enough_alone.append((diagnosed, control))
        if len(not_enough_alone) < 2:
            return None
        together = {diagnosed.suspect.kernel or "": control for diagnosed, control in not_enough_alone}
        return self._mended_by_one_of(not_enough_alone[0][0], iter([together]))

    def _wrong_kernels(self, checked: Sequence[Checked]) -> list[Checked]:
        """List a wrong launch of each kernel. Those with no flaw come first: a miscompile must not go unseen."""
        wrong = [each for each in checked if each.is_wrong and each.kernel not in self._bystanders]
        first_of_each: dict[str, Checked] = {}
        for each in sorted(wrong, key=lambda each: each.is_flawed):
            first_of_each.setdefault(each.kernel, each)
        return list(first_of_each.values())[:_MOST_KERNELS]

    def _diagnose(self, suspect: Suspect) -> Diagnosed | None:
        """Diagnose a launch. Return None if there is nothing in it that a reduction could show."""
        try:
            diagnosed = replay_and_diagnose(suspect, self._runner, self._context)
        except Inconclusive:  # this time it was right
            return None
        if diagnosed.harmless_hint:
            self._wrong_without_hints.add(suspect.kernel or "")
        diagnosis = diagnosed.diagnosis
        if diagnosis.blame is Blame.KERNEL:
            return diagnosed
        is_small = launch_of(diagnosed.case).tolerance is not None
        doubt = diagnosis.doubt
        if is_small and not doubt and not diagnosis.interpreter_confirms:
            doubt = Doubt.SMALL_DIFFERENCE
        if doubt is None:
            return diagnosed
        self._doubts[suspect.kernel or ""] = doubt
        return None if is_small or doubt in _LEFT_OPEN else diagnosed

    def _controls_for(self, kernel: str, control: ProgramControl) -> Iterator[Mapping[str, ProgramControl]]:
        """Yield the launch's own control. Other launches of its kernel may need more, so a broad one follows."""
        yield {kernel: control}
        for broad, run in self._reruns.start_broad_controls().items():
            if run.result().passes:
                yield {kernel: broad}

    def _mended_by_one_of(
        self, diagnosed: Diagnosed, choices: Iterator[Mapping[str, ProgramControl]]
    ) -> Diagnosed | None:
        self._context.listener.working("Running the program with the control")
        for controls in choices:
            if self._reruns.start_under(controls).result().passes:
                words = ", and ".join(
                    f"{control} for {_name(kernel, diagnosed)}" for kernel, control in controls.items()
                )
                return replace(diagnosed, diagnosis=replace(diagnosed.diagnosis, mends_the_check=words))
        return None

    def _reaches_the_check(self, wrong: Checked, case: KernelCase) -> bool:
        """Return False, and note the kernel as a bystander, if the check ends alike with its wrong results spoiled."""
        if not self._when_waiting.passes and self._when_waiting.digest is None:
            return True
        parameters = self._wrong_parameters(case)
        if not parameters or any((wrong.kernel, parameter) in self._compared for parameter in parameters):
            return True
        spoiled = self._reruns.run(RunPlan(record=True, spoil={wrong.kernel: parameters}))
        ends_alike = spoiled.ends_exactly_as(self._when_waiting)
        if ends_alike:
            self._bystanders.add(wrong.kernel)
        return not ends_alike

    def _wrong_parameters(self, case: KernelCase) -> list[str]:
        if launch_of(case).control in (None, INTERPRETER):
            return [parameter for parameter, _ in case.arguments if line_that_writes(case, parameter)]
        return self._runner.parameters_that_differ(case, SAMPLES)


def _may_differ_by_its_own_mistake(wrong: Checked, case: KernelCase) -> bool:
    """Return whether only the interpreter differs, on data for which the kernel was perhaps not meant."""
    return launch_of(case).control == INTERPRETER and has_a_strong_lead(wrong) and not wrong.is_flawed


def _name(kernel: str, diagnosed: Diagnosed) -> str:
    """Name no kernel, since the bundle has these words."""
    return "this kernel" if kernel == diagnosed.suspect.kernel else "another"


def _is_settled(findings: Findings) -> bool:
    """Return whether it is known why a broad control passes, with no need to find the launch."""
    return findings.without_tf32 is CheckResult.PASSES and not findings.is_flaky


def _may_be_tf32(checked: Sequence[Checked]) -> bool:
    has_tf32 = any(lead.kind is LeadKind.TF32 for each in checked for lead in each.leads)
    return has_tf32 and not any(map(has_a_strong_lead, checked))


def _with_a_tolerance_that_shows_its_gap(suspect: Suspect) -> Suspect:
    """Lower a launch's tolerance where the usual one would hide the change that lets the program's check pass."""
    assert suspect.sighting is not None
    case = kernel_of(suspect.case)
    tolerance = suspect.sighting.gap / _GAP_MARGIN
    dtypes = " ".join(buffer.dtype for buffer in launch_of(case).buffers)
    wider = [usual for dtype, usual in _USUAL_TOLERANCES_OF_NARROW_FLOATS.items() if dtype in dtypes]
    if tolerance >= max(wider, default=_USUAL_TOLERANCE):
        return suspect
    if re.search(r"\bdot(_scaled)?\(", case.source):
        tolerance = max(tolerance, _LEAST_TOLERANCE_OF_A_DOT)
    return replace(suspect, case=with_launch(case, tolerance=float(f"{tolerance:.1g}")))
