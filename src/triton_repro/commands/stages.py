"""The stages that take a confirmed problem to all that its bundle holds. Each returns a new value."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from triton_repro.commands.problems import handler_of
from triton_repro.lang.python.limits import admit
from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.conclusion import Conclusion
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.reduced_ir import ReducedIr
from triton_repro.model.shrunk import Shrunk
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.reducer.anonymize import rename_identifiers
from triton_repro.reducer.driver import reduce
from triton_repro.reducer.ir import reduce_given_ir, reduce_ir_of_kernel
from triton_repro.reducer.ir_test import check_with_the_fix
from triton_repro.reducer.plan import Plan, Reduced
from triton_repro.reducer.source import source_rounds, start_controls
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.report.privacy import without_paths
from triton_repro.system.saved import Progress


@dataclass(frozen=True)
class Cleaned:
    """A problem without what must not reach its bundle."""

    job: Job
    original: Case | None  # the user's own; None when we go on from a reduced bundle of another machine
    old_names: Mapping[str, str] | None  # by new name, if identifiers were renamed


@dataclass(frozen=True)
class Smallest:
    """The case of the bundle."""

    reduced: Reduced
    conclusion: Conclusion
    original: Case | None  # as it would ship
    plan: Plan
    rounds: int | None  # of the source
    ir: ReducedIr | None
    progress: Sequence[Progress]  # of each search so far
    complete: bool  # neither the budget nor Ctrl-C cut any of them short


def clean(job: Job, previous: PreviousBundle | None, *, anonymize: bool) -> Cleaned:
    """Take out paths and, if asked, names. This comes first, so that the text that is verified is what ships."""
    suspect = previous.with_heuristics(job.finding.suspect) if previous else job.finding.suspect
    if isinstance(suspect.case, IrCase):
        suspect = replace(suspect, case=replace(suspect.case, text=without_paths(suspect.case.text)))
    job = job.with_finding(replace(job.finding, suspect=suspect))
    old_names = None
    if anonymize:
        job, old_names = rename_identifiers(job)
    if isinstance(job.finding.case, KernelCase):
        admit(job.finding.case.source)
    original = previous.original(job.finding, renamed=anonymize) if previous else job.finding.case
    return Cleaned(job, original, old_names)


def reduce_case(
    cleaned: Cleaned,
    meanwhile: Callable[[Reduced], object],
    on_verified: Callable[[Case], object],
    *,
    may_ship_unreduced: bool,
) -> Smallest:
    """Reduce the kernel, the launch or the IR that the user gave. Raise if the result must not ship."""
    handler = handler_of(cleaned.job.finding.failure)
    job = handler.before_reducing(cleaned.job)
    given = job.finding.case
    plan = handler.plan(job)
    if isinstance(given, IrCase):
        with job.context.deadline.enforced():
            reduced, ir = reduce_given_ir(job, plan.rules.goal)
        _require_a_result(reduced, may_ship_unreduced=may_ship_unreduced)
        conclusion = Conclusion(reduced.best, given)
        return Smallest(reduced, conclusion, cleaned.original, plan, None, ir, [reduced.progress], reduced.complete)
    if plan.has_controls and job.runner.has_cores_to_spare:
        start_controls(job)
    with job.context.deadline.enforced():
        reduced = reduce(job, plan, meanwhile, on_verified)
    _require_a_result(reduced, may_ship_unreduced=may_ship_unreduced)
    conclusion = plan.conclude(reduced)
    if reduced.control and not conclusion.control:
        conclusion = replace(conclusion, control=str(reduced.control))
    began_with_the_original = cleaned.original == given
    if conclusion.launch and not began_with_the_original:
        untried = msgspec.structs.replace(conclusion.launch, workarounds=())  # they are not known to fix the original
        conclusion = replace(conclusion, launch=untried)
    original = conclusion.original if began_with_the_original else cleaned.original
    rounds = source_rounds(reduced)
    return Smallest(reduced, conclusion, original, plan, rounds, None, [reduced.progress], reduced.complete)


def add_ir(smallest: Smallest) -> Smallest:
    """Reduce the IR of a reduced kernel too, where the problem shows in it."""
    job = smallest.reduced.job
    if smallest.ir or not job.kind.shows_in_ir or job.finding.failure.stage == "frontend":
        return smallest
    failure = smallest.reduced.failure or job.finding.failure
    with job.context.deadline.enforced():
        result = reduce_ir_of_kernel(smallest.conclusion.case, failure, job, smallest.plan.rules.goal)
    complete = smallest.complete and not job.context.deadline.is_over
    smallest = replace(smallest, ir=result.ir if result else None, complete=complete)
    if result and result.reduced:
        progress = [*smallest.progress, result.reduced.progress]
        return replace(smallest, progress=progress, complete=complete and result.reduced.complete)
    return smallest


def check_ir_with_the_fix(shrunk: Shrunk, job: Job) -> Shrunk:
    """Run a kernel's reduced IR on the first later release that compiles the kernel, if one is known."""
    if shrunk.ir is None or not isinstance(shrunk.case, KernelCase):
        return shrunk
    releases = NearbyReleases(job.runner, job.context, job.finding.triton)
    fixed = [
        version
        for version, evidence in shrunk.explanation.releases.items()
        if releases.current and version > releases.current and evidence.answer.verdict is Verdict.OK
    ]
    if fixed and job.context.deadline.has_time():
        with job.context.deadline.if_there_is_time(), contextlib.suppress(ReproError):
            return replace(shrunk, ir=check_with_the_fix(shrunk.ir, shrunk.case, job, releases.runner(min(fixed))))
    return shrunk


def _require_a_result(reduced: Reduced, *, may_ship_unreduced: bool) -> None:
    """Raise unless the case is reduced and verified, or the user has asked for less."""
    context = reduced.job.context
    if not (reduced.is_finished or may_ship_unreduced or context.deadline.has_budget):
        if context.deadline.interrupted:
            context.listener.say(
                "No bundle was written, since it would hold much of your unreduced kernel.\n"
                "Run the same command to go on from here. With --budget 0 added, it writes a bundle at once."
            )
            raise KeyboardInterrupt
        raise Inconclusive(
            "No smaller case hangs for the whole timeout, so a bundle would hold your unreduced one.\n"
            "Try a smaller --timeout, or add --include-original to write that bundle."
        )
    # A run that was cut short may hand over what it has, marked as not verified.
    if reduced.failure is None and reduced.complete:
        if reduced.job.min_hang_seconds:
            raise Inconclusive(
                "In a new process, the kernel did not hang, so no bundle was written. It may only be slow.\n"
                "Try a smaller --timeout."
            )
        raise Inconclusive(
            "The kernel did not fail in the same way in a new process, so no bundle was written.\n"
            "The failure may depend on the layout of memory. Run the same command again."
        )
