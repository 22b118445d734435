"""Runs the user's program, and finds the compiles and launches of it that may be the problem."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from triton_repro.gpu.find_launch import watch_launches
from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.inputs.capture.own_failure import failed_suspects, oversized_suspects
from triton_repro.inputs.capture.records import Record, suspect_of, suspects_of
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.confirm import FLAKY_TRIES, REPLAY, SUSPECTS_PROBED
from triton_repro.inputs.read.extract import Extract
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import Target
from triton_repro.model.finding import Suspect
from triton_repro.model.targets import machine_has_gpu
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.system.protection.writes import notes_on
from triton_repro.system.tasks import Task

_SEARCH_CPU_SECONDS = 15.0

Captured = tuple[Runner, list[Suspect]]  # compiles that are not yet probed, and a warm runner for them


@dataclass(frozen=True)
class CaptureOptions:
    toolchain: Toolchain | None = None  # in place of the one that the settings name
    keep_passing: bool = False  # a program's compiles that succeeded follow those that did not
    prewarm: Callable[[Runner], None] = lambda _: None  # work for the cores that the program leaves idle


def run_program(source: Script | Command | Extract, context: Context, options: CaptureOptions) -> Captured:
    """Run it, for the target of the settings or else on this machine's GPU. Raise if nothing in it may fail."""
    settings = context.settings
    listener = context.listener
    target = settings.target
    toolchain = options.toolchain or context.tritons.under_test()
    on_slow = _warm_up(target, toolchain, context, options) if target else lambda _: None
    listener.working("Running the program")
    run_it = functools.partial(
        run_input,
        source,
        toolchain,
        target,
        context.runners.limits(CompileRunner).timeout,
        to_its_end=options.keep_passing or settings.pick > 1,
        on_slow=on_slow,
        allow_writes=target is not None and settings.allow_writes,
    )
    if target is None and machine_has_gpu():
        run, suspects = watch_launches(lambda variables: run_it(variables=variables), context, toolchain)
    else:
        run = run_it()
        suspects = []
    for note in notes_on([run.writes]):
        listener.say(note)
    if run.exit_code is None and not run.hung:
        listener.say("The program went on after a crash, and compiled no more, so it was stopped.")

    suspects = suspects or failed_suspects(run, target) or oversized_suspects(run, target)
    if options.keep_passing and not (suspects and suspects[0].sighting):
        known = {suspect.case for suspect in suspects}
        suspects += [suspect for suspect in suspects_of(run.compiled, target) if suspect.case not in known]
    records = [*run.unfinished, *run.compiled]
    used = records[0].toolchain(toolchain) if records else toolchain
    if suspects:
        return context.runners.get(suspects[0].case, used, warm=True), suspects
    if run.exit_code == 0 and (passed := suspects_of(run.compiled, target)[:SUSPECTS_PROBED]):
        runner = context.runners.get(passed[0].case, used, warm=True)
        listener.working("Compiling again, in case the failure is flaky")
        if flaky := _fails_sometimes(passed, runner):
            return runner, [flaky]
    explain_no_failure(source, run, target)


def _warm_up(
    target: Target, toolchain: Toolchain, context: Context, options: CaptureOptions
) -> Callable[[Record], None]:
    """Start a runner beside the program. Return what to call with a compile of the program that is slow."""
    runner = context.runners.get(simple_case(target), toolchain, warm=True)
    context.cleanup.callback(Task(options.prewarm, runner).cancel)

    def replay_ahead(record: Record) -> None:
        """Begin its replay now. If this compile ends badly, that would take as long again."""
        is_of_use = not options.keep_passing and runner.jobs > 1 and record.toolchain(toolchain) == toolchain
        if is_of_use and (suspect := suspect_of(record, target)):
            runner.run_ahead(suspect.case, REPLAY)

    return replay_ahead


def _fails_sometimes(suspects: Sequence[Suspect], runner: Runner) -> Suspect | None:
    """Compile them again and again, for a short while. Return the first that fails."""
    oracle = Oracle(runner, None, FINISH)
    answers = oracle.in_order([*suspects] * FLAKY_TRIES, lambda each: each.case, cpu_seconds=_SEARCH_CPU_SECONDS)
    with contextlib.closing(answers):
        for suspect, answer in answers:
            failure = answer.outcome.failure
            # The front end is steady, so what it refuses is our copy of the kernel.
            if failure and failure.stage != "frontend":
                return suspect
    return None
