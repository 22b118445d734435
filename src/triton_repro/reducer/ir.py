"""Reduces the IR that enters the failing pass, from as close before the failure as its text allows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from triton_repro.lang.ir.debug_info import is_llvm, without_debug_info, without_folders
from triton_repro.lang.ir.lit import with_check
from triton_repro.model.case import Case, IrCase, ir_of
from triton_repro.model.failure import Failure
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Purpose
from triton_repro.reducer.driver import Driver, Plan, Reduced
from triton_repro.reducer.ir_stages import measure, readable, reduce_passes_and_text
from triton_repro.runners.trace import PassDump, Trace, case_at
from triton_repro.system.tasks import Task, retry

# Every win costs the whole wait where the problem lasts, so there the search is less patient, and has an end.
_PATIENCE = 0.5
_WAITS_AFTER_A_KERNEL, _WAITS_FOR_IR = 15, 90


@dataclass(frozen=True)
class ReducedIr:
    case: Case  # for IR input, this is the bundle's case
    failure: Failure | None  # as a fresh process showed it; None if it was not verified
    file_name: str  # crash.mlir, crash.ll or crash.ptx
    text: str  # that file, with its RUN line
    pipeline: tuple[str, ...]  # as triton-opt spells them
    operations: tuple[int, int]  # before and after; lines, below MLIR
    passes: tuple[PassDump, ...]  # of the reduced kernel, or of the reduced IR where there is no kernel
    original_files: Mapping[str, str]  # the unreduced IR by file name
    is_finished: bool = False  # as for `Reduced`


def reduce_ir(case: Case, job: Job, *, is_spread: bool = False) -> ReducedIr | None:
    """`case` is the reduced kernel, or the IR that the user gave. None for a kernel whose IR does not fail alone.

    Where the problem `is_spread`, the IR stays as it enters its stage.
    """
    traced, best = Trace(Outcome(), ()), case if isinstance(case, IrCase) else None
    is_input, runner, original = best is not None, job.runner, job.finding.case
    wait = job.goal.wait(job.finding.timeout, _PATIENCE)
    job.workspace.listener.working("Reducing the IR")
    try:
        if is_input and job.workspace.has_time():
            job.turns_out_flaky(case)
        tracing = Task(runner.trace, original, wait) if original != case else None
        traced = _trace(case, job, None if job.workspace.has_time() and not is_spread else wait)
        is_a_start = _runs_to_the_end if is_spread else job.oracle(Purpose.REDUCE, _PATIENCE).shows
        if (start := next(filter(is_a_start, starts(case, traced)), best)) is None:
            return None
        fallback, best = best or _fallback(start, case, traced, job), start
        reduced = Reduced([start], None) if is_spread else _drive(fallback, start, job, is_input)
        best = ir_of(reduced.chain[-1])
        # A trace that was cut short ends in an earlier stage, whose size says nothing of this IR.
        unreduced = starts(original, tracing.result()) if tracing else ()
        before = next((each for each in unreduced if each.stage == start.stage), start)
        result = _result(best, traced, runner.trace(best, wait) if is_input else traced, job)
        sizes, files = (measure(before, runner), measure(best, runner)), {_file_name(before): before.text}
        return replace(
            result, failure=reduced.failure, operations=sizes, original_files=files, is_finished=reduced.is_finished
        )
    except KeyboardInterrupt as cause:
        job.cut_short(cause)
        return _result(best, traced, Trace(Outcome(), ()) if is_input else traced, job) if best else None


def _trace(case: Case, job: Job, timeout: float | None) -> Trace:
    def shows_it(traced: Trace) -> bool:
        failure = traced.outcome.failure or job.goal.spot(case, traced.outcome)
        return failure is not None and job.goal.is_same(failure)

    traced = retry(lambda: job.runner.trace(case, timeout), shows_it, job.tries)
    return traced if shows_it(traced) else Trace(Outcome(), ())


def _runs_to_the_end(case: Case) -> bool:
    return not ir_of(case).passes


def _fallback(start: IrCase, kernel: Case, traced: Trace, job: Job) -> IrCase:
    """One slow pass or stage may end in time. All of them together are what the trace saw last."""
    if job.goal.lasts(job.finding.timeout):
        return [start, *(case for case in starts(kernel, traced) if _runs_to_the_end(case))][-1]
    return start


def _drive(fallback: IrCase, start: IrCase, job: Job, is_input: bool) -> Reduced:
    waits = _WAITS_FOR_IR if is_input else _WAITS_AFTER_A_KERNEL
    plan = Plan([reduce_passes_and_text], (), _PATIENCE, waits, readable, is_extra=not is_input)
    return Driver(job, plan, *dict.fromkeys([fallback, start])).drive()


def starts(case: Case, traced: Trace) -> Iterator[IrCase]:
    """The best first.

    Printing loses things, such as the order of a value's uses, and a pass may leave IR that does not parse.
    Then the IR from before that pass is needed, and the pass with it.
    """
    whole = [entering for entering in traced.inputs if entering.text is not None]
    last = traced.inputs[-1] if traced.inputs else None
    if last and last.text is not None and last.suffix != "mlir":
        yield case_at(case, traced, last, without_debug_info(last.text))
        yield case_at(case, traced, last, without_folders(last.text))
    if last and last.pick:
        passes = [step for step in traced.inputs if step.stage == last.stage and step.pick]
        counts = {min(1 << power, len(passes)) for power in range(len(passes).bit_length() + 1)}
        for kept in (passes[-count:] for count in sorted(counts)):
            if kept[0].text is not None:
                picks = tuple(each.pick for each in kept if each.pick)
                yield replace(case_at(case, traced, kept[0], kept[0].text), passes=picks, to_the_end=False)
    firsts = {each.stage: each for each in reversed(whole) if each.suffix == "mlir"}
    for first in firsts.values():  # the latest stage comes first
        start = case_at(case, traced, first, first.text or "")
        yield replace(case, text=start.text) if isinstance(case, IrCase) and case.stage == first.stage else start
    if isinstance(case, IrCase):
        yield case  # with its locations


def _result(case: IrCase, traced: Trace, shown: Trace, job: Job) -> ReducedIr:
    pipeline, lines = job.runner.pipeline(case, traced), case.text.strip().count("\n") + 1
    text = with_check(job.runner.ir_file(case, pipeline, traced, onward=case.to_the_end and not case.passes))
    return ReducedIr(case, None, _file_name(case), text, pipeline, (lines, lines), shown.dumps("passes/"), {})


def _file_name(case: IrCase) -> str:
    if case.is_mlir or is_llvm(case.text):
        return "crash.mlir" if case.is_mlir else "crash.ll"
    return "crash.ptx" if case.target.backend == "cuda" else "crash.s"
