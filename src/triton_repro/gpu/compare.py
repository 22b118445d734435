"""Compares one recorded launch with its references: Triton's interpreter first, and then controls."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.gpu.audit import QUICK_AUDIT_SECONDS, audit_of, full_audit
from triton_repro.gpu.controls import likeliest_pass, optional_passes, other_assemblers, switches, under
from triton_repro.gpu.flaws import Audit, depends_on_order, is_valid_reference
from triton_repro.gpu.hints import has_hints
from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import KernelCase, kernel_of, launch_of, with_launch
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import REPEAT, Place, Variation
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, in_parallel

SAMPLES = 8  # launches, to see a wrong result that is flaky
WRONG_RESULT = Failure(Kind.MISMATCH, STAGE)
MANY_WARPS = Variation(Place.OPTION, "num_warps", 32)  # each thread has fewer elements, so a false hint may go unused

_MOST_CONTROLS = 5  # for a program whose own checks passed
_FEW = 0.005  # where a float decides something, its last bit can change this share of the elements


@dataclass(frozen=True)
class Checked:
    """How one launch compares with its references."""

    suspect: Suspect
    audit: Audit
    verdict: Verdict = Verdict.UNKNOWN  # SAME: it is wrong. OK: it agrees with a reference, and with all that ran
    control: Variation | None = None  # from which it differs; None if that is the interpreter
    by_the_interpreter: bool = False  # all of its results agree with the interpreter's

    @property
    def case(self) -> KernelCase:
        return kernel_of(self.suspect.case)

    @property
    def is_wrong(self) -> bool:
        return self.verdict is Verdict.SAME

    @property
    def program_failed(self) -> bool:
        """Return whether the program that made this launch exited with an error."""
        return not (self.suspect.sighting and self.suspect.sighting.passed)

    def differing_from(self, control: Variation) -> "Checked":
        return replace(self, verdict=Verdict.SAME, control=control)


def check(suspect: Suspect, results: Path, runner: GpuRunner, *, in_full: bool = False) -> Checked:
    """Compare a launch. If it differs from the interpreter, the interpreter's results stay in `results`."""
    case = with_launch(kernel_of(suspect.case), control=REPEAT)
    compiling = Task(runner.compile, case)
    if in_full:
        audit = full_audit(case, WRONG_RESULT, runner, results=results)
    else:
        audit = audit_of(case, WRONG_RESULT, runner, QUICK_AUDIT_SECONDS, results=results)
    undecided = Checked(suspect, audit)
    agrees = False
    if is_valid_reference(audit, case) and compiling.result().passed:
        outcome = runner.launch(case, against=results)
        if _is_a_wrong_result(outcome):
            return replace(undecided, verdict=Verdict.SAME)
        agrees = outcome.passed
    results.unlink(missing_ok=True)
    if agrees and audit.is_complete:
        return replace(undecided, verdict=Verdict.OK, by_the_interpreter=True)
    if any(flaw.sure for flaw in audit.flaws):
        control = _control_that_shows_the_flaw(case, runner)
        return undecided.differing_from(control) if control else undecided
    return _compare_with_controls(undecided, switches(case), runner)


def check_further(checked: Checked, results: Path, runner: GpuRunner) -> Checked:
    """Look harder at a launch of a program whose failure nothing explains yet.

    A hint may be false in a program of the grid that was not audited, and many a miscompile ignores every switch.
    """
    if checked.by_the_interpreter or not checked.program_failed:
        return checked
    if has_hints(checked.case) and checked.audit.programs < checked.audit.of:
        checked = check(checked.suspect, results, runner, in_full=True)
        if checked.by_the_interpreter or checked.is_wrong:
            return checked
    controls = [*other_assemblers(checked.case, runner), *optional_passes(checked.case, runner)]
    further = _compare_with_controls(Checked(checked.suspect, checked.audit), controls, runner)
    return further if further.is_wrong else checked


def _compare_with_controls(undecided: Checked, controls: Sequence[Variation], runner: GpuRunner) -> Checked:
    """Decide by the controls alone, where the interpreter could not."""
    if not undecided.program_failed:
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
    if undecided.program_failed:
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
    for control in [REPEAT, *switches(case), MANY_WARPS]:
        if _is_a_wrong_result(runner.run(with_launch(case, control=control), Request(repeat=SAMPLES))):
            return control
    return None


def _is_a_wrong_result(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.kind is Kind.MISMATCH
