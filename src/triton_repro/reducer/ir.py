"""Reduces the IR that enters the failing pass, from as close before the failure as its text allows.

An earlier pass stays if the IR that it leaves does not fail once it is printed and read back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from triton_repro.lang.ir.debug_info import is_llvm, without_debug_info, without_folders
from triton_repro.lang.ir.lit import with_check
from triton_repro.model.case import Case, IrCase, ir_of
from triton_repro.model.errors import OutOfTime
from triton_repro.model.failure import Failure
from triton_repro.model.kinds import is_same
from triton_repro.model.outcome import Outcome
from triton_repro.model.reduced_ir import ReducedIr
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.hang import is_slow_in_many_passes
from triton_repro.oracle.goals.resources import first_problem
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import REDUCE
from triton_repro.reducer.driver import reduce
from triton_repro.reducer.ir_phases import measure, readable, reduce_passes_and_text
from triton_repro.reducer.plan import Plan, Reduced
from triton_repro.reducer.search import Rules
from triton_repro.runners.runner import Runner
from triton_repro.runners.trace import Trace, case_at
from triton_repro.system.tasks import Task, retry

# Every win of a hang costs the whole wait, so its search is less patient, and has an end.
_PATIENCE = 0.5
_WAITS_FOR_GIVEN_IR = 90
_WAITS_AFTER_A_KERNEL = 15

_NO_TRACE = Trace(Outcome(), ())


@dataclass(frozen=True)
class IrResult:
    ir: ReducedIr
    reduced: Reduced | None  # None if no search ran


def reduce_given_ir(job: Job, goal: Goal) -> tuple[Reduced, ReducedIr]:
    """Reduce the IR that the user gave. `goal` tests the candidates."""
    case = ir_of(job.finding.case)
    deadline = job.context.deadline
    job.context.listener.working("Reducing the IR")
    start = case
    traced = _NO_TRACE
    try:
        if deadline.has_time():
            job = job.with_measured_rate(case)
        traced = _trace(case, job, None if deadline.has_time() else job.wait(_PATIENCE))
        start = _first_that_shows_it(starts(case, traced), job, goal) or case
    except (OutOfTime, KeyboardInterrupt) as cause:
        deadline.note_stop(cause)
    rules = Rules(goal, patience=_PATIENCE, waits=_WAITS_FOR_GIVEN_IR)
    reduced = reduce(job, _plan(case, start, rules))
    best = ir_of(reduced.best)
    ir = _described(best, traced, _NO_TRACE, job.runner)
    try:
        ir = _described(best, traced, job.runner.trace(best, job.wait(_PATIENCE)), job.runner)
        ir = _with_sizes(ir, start, best, job.runner)
    except (OutOfTime, KeyboardInterrupt) as cause:
        deadline.note_stop(cause)
    return reduced, ir


def reduce_ir_of_kernel(kernel: Case, failure: Failure, job: Job, goal: Goal) -> IrResult | None:
    """Reduce the IR of the reduced `kernel`, which fails with `failure`. Return None if no IR fails alone.

    The IR of a kernel that is slow in many passes stays as it enters its stage.
    """
    runner = job.runner
    deadline = job.context.deadline
    original = job.finding.case
    is_spread = is_slow_in_many_passes(failure)
    job.context.listener.working("Reducing the IR")
    result = None
    try:
        tracing_original = Task(runner.trace, original, job.wait(_PATIENCE)) if original != kernel else None
        # A compile that is stuck in one place need only get there, which is slower while it is traced.
        stuck_at = failure.slowest.began if failure.slowest and not is_spread and deadline.has_time() else 0.0
        traced = _trace(kernel, job, job.wait(_PATIENCE) + 2 * stuck_at)
        if is_spread:
            start = next(filter(_runs_to_the_end, starts(kernel, traced)), None)
        else:
            start = _first_that_shows_it(starts(kernel, traced), job, goal)
        if start is None:
            return None
        rules = Rules(goal, patience=_PATIENCE, waits=_WAITS_AFTER_A_KERNEL, is_extra=True)
        reduced = None if is_spread else reduce(job, _plan(_fallback(start, kernel, traced, job), start, rules))
        best = ir_of(reduced.best) if reduced else start
        result = IrResult(_described(best, traced, traced, runner), reduced)
        # A trace that was cut short ends in an earlier stage, whose size says nothing of this IR.
        unreduced = starts(original, tracing_original.result()) if tracing_original else ()
        before = next((each for each in unreduced if each.stage == start.stage), start)
        return replace(result, ir=_with_sizes(result.ir, before, best, runner))
    except (OutOfTime, KeyboardInterrupt) as cause:
        deadline.note_stop(cause)
        return result


def reduce_from(start: IrCase, traced: Trace, job: Job, rules: Rules) -> ReducedIr:
    """Reduce IR that is known to show the job's problem. It was cut from the compile `traced`."""
    reduced = reduce(job, _plan(start, start, rules))
    if reduced.complete:
        reduced.progress.forget()
    best = ir_of(reduced.best)
    return _with_sizes(_described(best, traced, traced, job.runner), start, best, job.runner)


def starts(case: Case, traced: Trace) -> Iterator[IrCase]:
    """Yield IR from which a reduction could start, the best first.

    Printing loses things, such as the order of a value's uses, and a pass may leave IR that does not parse.
    Then the IR from before that pass is needed, and the pass with it.
    """
    if traced.inputs:
        yield from _below_mlir(case, traced)
        yield from _at_the_last_passes(case, traced)
        yield from _at_whole_stages(case, traced)
    if isinstance(case, IrCase):
        yield case  # with its locations


def _below_mlir(case: Case, traced: Trace) -> Iterator[IrCase]:
    """Yield the LLVM IR or assembly that enters the failing stage: without its debug information, then with it."""
    last = traced.inputs[-1]
    if last.text is not None and last.suffix != "mlir":
        yield case_at(case, traced, last, without_debug_info(last.text))
        yield case_at(case, traced, last, without_folders(last.text))


def _at_the_last_passes(case: Case, traced: Trace) -> Iterator[IrCase]:
    """Yield the IR before the last 1, 2, 4, ... passes of the failing stage, with only those passes to run."""
    last = traced.inputs[-1]
    if not last.pick:
        return
    passes = [step for step in traced.inputs if step.stage == last.stage and step.pick]
    counts = {min(2**power, len(passes)) for power in range(len(passes).bit_length() + 1)}
    for count in sorted(counts):
        first = passes[-count]
        if first.text is not None:
            picks = tuple(step.pick for step in passes[-count:] if step.pick)
            yield replace(case_at(case, traced, first, first.text), passes=picks, to_the_end=False)


def _at_whole_stages(case: Case, traced: Trace) -> Iterator[IrCase]:
    """Yield the MLIR that enters each stage, from the latest stage to the earliest."""
    mlir = [step for step in traced.inputs if step.text is not None and step.suffix == "mlir"]
    first_of_stage = {step.stage: step for step in reversed(mlir)}
    for first in first_of_stage.values():
        start = case_at(case, traced, first, first.text or "")
        if isinstance(case, IrCase) and case.stage == first.stage:
            yield replace(case, text=start.text)
        else:
            yield start


def _plan(fallback: IrCase, start: IrCase, rules: Rules) -> Plan:
    cases = [start] if fallback == start else [fallback, start]
    return Plan(cases, [reduce_passes_and_text], rules, present=readable)


def _trace(case: Case, job: Job, timeout: float | None) -> Trace:
    """Trace a run that shows the problem. The trace is empty if no run does."""

    def shows_it(traced: Trace) -> bool:
        failure = first_problem(case, traced.outcome).failure
        return failure is not None and is_same(job.goal.failure, failure)

    traced = retry(lambda: job.runner.trace(case, timeout), shows_it, job.tries)
    return traced if shows_it(traced) else _NO_TRACE


def _first_that_shows_it(cases: Iterator[IrCase], job: Job, goal: Goal) -> IrCase | None:
    oracle = replace(job, goal=goal).oracle(REDUCE, _PATIENCE)
    return next(filter(oracle.shows, cases), None)


def _runs_to_the_end(case: IrCase) -> bool:
    return not case.passes


def _fallback(start: IrCase, kernel: Case, traced: Trace, job: Job) -> IrCase:
    """Choose the IR to ship if no reduced IR verifies.

    One slow pass or stage may end in time. All of them together are what the trace saw hang.
    """
    if not job.min_hang_seconds:
        return start
    whole_runs = [case for case in starts(kernel, traced) if _runs_to_the_end(case)]
    return whole_runs[-1] if whole_runs else start


def _described(case: IrCase, traced: Trace, shown: Trace, runner: Runner) -> ReducedIr:
    """Write the file of `case`, whose passes `traced` spells. `shown` has the dumps for the bundle."""
    pipeline = runner.pipeline(case, traced)
    lines = case.text.strip().count("\n") + 1
    text = with_check(runner.ir_file(case, pipeline, traced, onward=case.to_the_end and not case.passes))
    return ReducedIr(_file_name(case), text, pipeline, (lines, lines), shown.dumps("passes/"), {}, case)


def _with_sizes(ir: ReducedIr, before: IrCase, after: IrCase, runner: Runner) -> ReducedIr:
    operations = (measure(before, runner), measure(after, runner))
    return replace(ir, operations=operations, original_files={_file_name(before): before.text})


def _file_name(case: IrCase) -> str:
    if case.is_mlir:
        return "crash.mlir"
    if is_llvm(case.text):
        return "crash.ll"
    return "crash.ptx" if case.target.backend == "cuda" else "crash.s"
