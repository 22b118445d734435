"""Other failures that turned up on the way. Each is compiled once more, as its script, before we speak of it."""

from collections.abc import Iterable, Iterator

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.identity import CRASH_KINDS
from triton_repro.model.kinds import words_for
from triton_repro.model.shrunk import SideFind
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REPORT

_MOST = 3
_WAIT = 8.0


def confirm_side_finds(
    of_reduced: Iterable[tuple[Case, Failure]], on_the_way: Iterable[tuple[Case, Failure]], job: Job
) -> Iterator[SideFind]:
    """Yield the failures that repeat: first those of variants of the reduced kernel, then those of its candidates."""
    finding = job.finding
    seen = {finding.failure.family}
    oracle = Oracle(job.runner, job.goal, REPORT.using(wait=_WAIT))
    for reduced, finds in ((True, of_reduced), (False, on_the_way)):
        for case, failure in finds:
            # A release that crashes for a GPU that it predates has no bug.
            is_like_ours = isinstance(case, KernelCase) and case.target == finding.case.target
            if not is_like_ours or not _is_a_crash(failure) or failure.family in seen or len(seen) > _MOST:
                continue
            if failure.names_a_limit:  # we asked for it, with an option or an edit that the user never had
                continue
            again = oracle.answer(case, job.context.deadline.check).outcome.failure
            if again and again.family == failure.family:
                if _is_refused_by_the_failing_pass(again, finding.failure):  # a quick probe does not name the pass
                    continue
                seen.add(failure.family)
                heading = f"Fails on Triton {finding.triton.version} for {case.target}.\n\n{words_for(again).headline}"
                yield SideFind(again, job.runner.script_with_heading(case, heading), reduced)


def _is_refused_by_the_failing_pass(failure: Failure, ours: Failure) -> bool:
    """Return whether the pass that gives our error message gives another. That is our bug again, or a bad edit."""
    are_messages = failure.kind is Kind.VERIFIER and ours.kind is Kind.VERIFIER
    return are_messages and failure.pass_name == ours.pass_name


def _is_a_crash(failure: Failure) -> bool:
    """Return whether it is the compiler's fault. An error of the front end is most often our edit's."""
    return failure.kind in CRASH_KINDS and (failure.stage != "frontend" or bool(failure.signal))
