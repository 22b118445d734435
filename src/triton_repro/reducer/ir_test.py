"""Makes the reduced IR a test that passes once the bug is fixed. The fix may be in a pass that the IR comes after."""

from collections.abc import Iterator
from dataclasses import replace

from triton_repro.model.case import Case, IrCase
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.identity import CRASH_KINDS
from triton_repro.model.manifest import IrTestRow
from triton_repro.model.reduced_ir import ReducedIr
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import ELSEWHERE
from triton_repro.reducer.ir import reduce_from
from triton_repro.reducer.search import Rules
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.trace import Trace


def check_with_the_fix(ir: ReducedIr, kernel: Case, job: Job, fixed: Runner) -> ReducedIr:
    """Run the IR of `kernel` with a Triton that compiles that kernel. If it still fails, try to start it earlier."""
    version = fixed.triton.version
    job.context.listener.working(f"Checking {ir.file_name} with Triton {version}")
    verdict = job.oracle(ELSEWHERE, runner=fixed).answer(ir.case, job.context.deadline.check).verdict
    may_start_earlier = ir.case.is_mlir and job.finding.failure.kind in CRASH_KINDS
    if verdict in (Verdict.SAME, Verdict.OTHER) and may_start_earlier and (better := _restarted(kernel, job, fixed)):
        return replace(
            better,
            operations=(ir.operations[0], better.operations[1]),
            original_files=ir.original_files,
            with_the_fix=IrTestRow(version, Verdict.OK, starts_earlier=len(better.pipeline) > len(ir.pipeline)),
        )
    return replace(ir, with_the_fix=IrTestRow(version, verdict))


def _restarted(kernel: Case, job: Job, fixed: Runner) -> ReducedIr | None:
    """Return the smallest IR and passes that fail here, and pass with the fix."""

    def passes_with_the_fix(case: Case) -> bool:
        return job.oracle(ELSEWHERE, runner=fixed).answer(case).verdict is Verdict.OK

    traced = job.runner.trace(kernel)
    wanted = traced.outcome.failure
    for start in _earlier_starts(kernel, traced, fixed):
        job.context.deadline.check()
        if not fixed.run(start).passed:
            continue
        seen = job.runner.with_symbols(job.runner.run(start, Request(detail=True))).failure
        if wanted and seen and _is_alike(wanted, seen):
            by_name = job.with_finding(replace(job.finding, failure=seen))  # such passes belong to no stage
            rules = Rules(by_name.goal, accepts=passes_with_the_fix, is_extra=True)
            ir = reduce_from(start, traced, by_name, rules)
            return ir if passes_with_the_fix(ir.case) else None
    return None


def _earlier_starts(kernel: Case, traced: Trace, fixed: Runner) -> Iterator[IrCase]:
    """Yield the IR before the last pass, then before the last two, and so on.

    Passes are named as in a RUN line, so what is checked is what a maintainer will run. Those that did nothing are
    left out, and so are those that the fixed Triton no longer has.
    """
    empty = IrCase("module {}", "mlir", (), kernel.environment, kernel.target, to_the_end=False, by_name=True)
    passes: tuple[str, ...] = ()
    for step, dump in reversed(list(zip(traced.inputs, traced.dumps(), strict=True))):
        if not (step.text and step.spelling) or dump.changed is False:
            continue
        spelling = " ".join(step.spelling.split()).replace("{ ", "{")
        if not fixed.run(replace(empty, passes=(spelling,)), Request(show="usual")).unknown:
            passes = (spelling, *passes)
            yield replace(empty, text=step.text, passes=passes)


def _is_alike(wanted: Failure, seen: Failure) -> bool:
    return (wanted.kind, wanted.pass_name, wanted.signature) == (seen.kind, seen.pass_name, seen.signature)
