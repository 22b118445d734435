"""Compares one recorded launch with its references: Triton's interpreter first, and then controls."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.gpu.audit import AUDIT_SECONDS, QUICK_AUDIT_SECONDS, audit_with_leads
from triton_repro.gpu.controls import likeliest_pass, optional_passes, other_assemblers, switches, under
from triton_repro.gpu.flaws import Audit, depends_on_order, is_valid_reference
from triton_repro.gpu.leads import leads_of, leads_without_data
from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import STAGE, RecordedLaunch
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import REPEAT, Place, Variation
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, in_parallel

SAMPLES = 8  # launches, to see a wrong result that is flaky
WRONG_RESULT = Failure(Kind.MISMATCH, STAGE)
MANY_WARPS = Variation(Place.OPTION, "num_warps", 32)  # each thread has fewer elements, so a false hint may go unused

_MOST_CONTROLS = 5  # for a program whose own checks passed
_FEW = 0.005  # where a float decides something, its last bit can change this share of the elements
_ANY_RESULT = (LeadKind.NOT_ASSOCIATIVE, LeadKind.NOT_COMMUTATIVE, LeadKind.CAST)
_TOO_LARGE = "its tensors are too large to copy"


@dataclass(frozen=True)
class Checked:
    """How one launch compares with its references."""

    suspect: Suspect
    audit: Audit
    leads: Sequence[Lead] = ()
    verdict: Verdict = Verdict.UNKNOWN  # SAME: it is wrong. OK: it agrees with a reference, and with all that ran
    control: Variation | None = None  # from which it differs; None if that is the interpreter
    results: Path | None = None  # the interpreter's, if it differs from them
    by_the_interpreter: bool = False  # it agrees with the interpreter, as far as that got
    trouble: str | None = None  # why it could not be replayed

    @property
    def case(self) -> KernelCase:
        return kernel_of(self.suspect.case)

    @property
    def kernel(self) -> str:
        return self.suspect.kernel or self.case.kernel

    @property
    def sighting(self) -> RecordedLaunch:
        assert self.suspect.sighting is not None
        return self.suspect.sighting

    @property
    def is_wrong(self) -> bool:
        return self.verdict is Verdict.SAME

    @property
    def is_flawed(self) -> bool:
        return any(flaw.sure for flaw in self.audit.flaws)

    @property
    def has_any_result(self) -> bool:
        """Return whether the audit has seen it do something for which the language allows any of several results."""
        return any(lead.kind in _ANY_RESULT for lead in self.leads)

    @property
    def is_checked(self) -> bool:
        return self.verdict is not Verdict.UNKNOWN or self.is_flawed or self.has_any_result

    def differing_from(self, control: Variation) -> "Checked":
        return replace(self, verdict=Verdict.SAME, control=control)

    def without_false_hints(self) -> "Checked":
        """Forget its false hints, once they are shown to do no harm."""
        others = tuple(flaw for flaw in self.audit.flaws if not flaw.kind.comes_from_a_hint)
        return replace(self, audit=replace(self.audit, flaws=others))


def check_all(
    suspects: Sequence[Suspect], runner: GpuRunner, cleanup: contextlib.ExitStack, *, in_full: bool = False
) -> list[Checked]:
    """Compare launches side by side. The interpreter's results last until `cleanup` is closed."""
    files = [cleanup.enter_context(runner.results_file()) for _ in suspects]

    def check_one(at: int) -> Checked:
        checked = check(suspects[at], files[at], runner, in_full=in_full)
        return check_further(checked, runner) if in_full else checked

    return list(in_parallel(check_one, range(len(suspects)), runner.processes))


def check(suspect: Suspect, results: Path, runner: GpuRunner, *, in_full: bool = False) -> Checked:
    """Compare a launch. `in_full` is for one that a control is known to change, and takes longer."""
    assert suspect.sighting is not None
    if not suspect.sighting.is_whole:
        return Checked(suspect, Audit(), leads_without_data(suspect, runner), trouble=_TOO_LARGE)
    case = with_launch(kernel_of(suspect.case), control=REPEAT)
    compiling = Task(runner.compile, case)
    seconds = AUDIT_SECONDS if in_full else QUICK_AUDIT_SECONDS
    audit = audit_with_leads(case, suspect.sighting.tensors, runner, seconds, results)
    undecided = Checked(suspect, audit, leads_of(suspect, audit, runner), trouble=compiling.result().unknown)
    if undecided.trouble or undecided.has_any_result:
        return undecided
    if is_valid_reference(audit, case):
        outcome = runner.launch(case, Request(repeat=1 if suspect.sighting.passed else SAMPLES), results)
        if _is_a_wrong_result(outcome):
            return replace(undecided, verdict=Verdict.SAME, results=results)
        if outcome.passed and _is_enough_to_agree(undecided, in_full=in_full):
            results.unlink()
            agreeing = replace(undecided, verdict=Verdict.OK, by_the_interpreter=True)
            return agreeing if agreeing.is_flawed else agreeing.without_false_hints()  # a sure one is worth fixing
    results.unlink(missing_ok=True)
    if undecided.is_flawed:
        control = _control_that_shows_the_flaw(case, runner)
        return undecided.differing_from(control) if control else undecided
    if depends_on_order(case) and not suspect.sighting.passed and _varies(case, runner):
        return undecided.differing_from(REPEAT)
    return _compare_with_controls(undecided, switches(case), runner)


def check_further(checked: Checked, runner: GpuRunner) -> Checked:
    """Try the other assemblers and leave out each pass, since many a miscompile ignores every switch."""
    if checked.by_the_interpreter or checked.is_wrong or checked.trouble or checked.has_any_result:
        return checked
    controls = [*other_assemblers(checked.case, runner), *optional_passes(checked.case, runner)]
    further = _compare_with_controls(checked, controls, runner)
    return further if further.is_wrong else checked


def _is_enough_to_agree(launch: Checked, *, in_full: bool) -> bool:
    """Return whether the programs that the interpreter has run can speak for the whole grid."""
    if launch.audit.is_complete:
        return True
    if launch.sighting.passed or launch.is_flawed:
        return False
    if in_full:  # what the control changes is as small as what rounding does
        return launch_of(launch.case).tolerance is not None and launch.audit.steady is False
    return True  # the program's own runs under controls cover the rest


def _compare_with_controls(undecided: Checked, controls: Sequence[Variation], runner: GpuRunner) -> Checked:
    """Decide by the controls alone, where the interpreter could not."""
    if undecided.sighting.passed:
        controls = controls[:_MOST_CONTROLS]
    trials = [with_launch(undecided.case, control=control) for control in controls]
    shares = list(in_parallel(functools.partial(_share_that_differs, runner), trials, runner.processes))
    known_shares = [share for share in shares if share is not None]
    if known_shares and max(known_shares) == 0:
        return replace(undecided, verdict=Verdict.OK)
    allowed = _FEW if _is_sensitive_to_rounding(undecided.audit) else 0.0
    differing = [control for control, share in zip(controls, shares, strict=True) if share and share > allowed]
    if not differing:
        return undecided
    if not undecided.sighting.passed:
        return undecided.differing_from(likeliest_pass(differing) or differing[0])
    if _may_differ_by_design(undecided) or not _another_agrees(undecided.case, differing, runner):
        return undecided
    return undecided.differing_from(differing[0])


def _is_sensitive_to_rounding(audit: Audit) -> bool:
    """Return whether a last bit may change a few results at will. With no audit, that cannot be ruled out."""
    return audit.decides or audit.programs == 0 or audit.steady is False


def _may_differ_by_design(checked: Checked) -> bool:
    return depends_on_order(checked.case) or checked.audit.undefined is not None or checked.audit.steady is False


def _another_agrees(case: KernelCase, differing: Sequence[Variation], runner: GpuRunner) -> bool:
    """Return whether a second control gives the results of the first. One alone may be the wrong one itself."""
    first, *others = differing
    compared = with_launch(case, control=first)
    return any(_share_that_differs(runner, under(other, compared)) == 0 for other in others)


def _share_that_differs(runner: GpuRunner, trial: KernelCase) -> float | None:
    control = launch_of(trial).control
    compiled = runner.compile(trial, is_a_guess=bool(control and control.options))
    return runner.share_that_differs(trial) if compiled.passed else None


def _control_that_shows_the_flaw(case: KernelCase, runner: GpuRunner) -> Variation | None:
    """Return a control from which the outputs of a flawed launch differ. A race may need only a second launch."""

    def if_it_shows(control: Variation) -> Variation | None:
        outcome = runner.run(with_launch(case, control=control), Request(repeat=SAMPLES))
        return control if _is_a_wrong_result(outcome) else None

    others = [*switches(case), MANY_WARPS]
    if _varies(case, runner):
        return REPEAT
    return next(filter(None, in_parallel(if_it_shows, others, runner.processes)), None)


def _varies(case: KernelCase, runner: GpuRunner) -> bool:
    return _is_a_wrong_result(runner.launch(with_launch(case, control=REPEAT), Request(repeat=SAMPLES)))


def _is_a_wrong_result(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.kind is Kind.MISMATCH
