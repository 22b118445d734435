"""Runs the user's program, and finds the compiles and launches of it that may be the problem."""

import contextlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.gpu.find_launch import watch_launches
from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.inputs.capture.own_failure import failed_suspects, oversized_suspects
from triton_repro.inputs.capture.program import ProgramRun, RunOptions
from triton_repro.inputs.capture.records import Record, suspect_of, suspects_of
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.confirm import FLAKY_TRIES, REPLAY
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
    target = context.settings.target
    toolchain = options.toolchain or context.tritons.under_test()
    run, suspects = _run_and_watch(source, toolchain, context, options)
    suspects = suspects or failed_suspects(run, target) or oversized_suspects(run, target)
    if options.keep_passing and not (suspects and suspects[0].sighting):
        known = {suspect.case for suspect in suspects}
        suspects += [suspect for suspect in suspects_of(run.compiled, target) if suspect.case not in known]
    if options.keep_passing and (unseen := _compiles_not_seen(run, target, context)):
        suspects = [replace(suspect, not_run=unseen) for suspect in suspects]
    records = [*run.unfinished, *run.compiled]
    used = records[0].toolchain(toolchain) if records else toolchain
    if suspects:
        return context.runners.get(suspects[0].case, used, warm=True), suspects
    if run.exit_code == 0 and (passed := suspects_of(run.compiled, target)):
        runner = context.runners.get(passed[0].case, used, warm=True)
        context.listener.working("Compiling again, in case the failure is flaky")
        if flaky := _fails_sometimes(passed, runner):
            return runner, [flaky]
    explain_no_failure(source, run, target)


def _run_and_watch(
    source: Script | Command | Extract, toolchain: Toolchain, context: Context, options: CaptureOptions
) -> tuple[ProgramRun, list[Suspect]]:
    """Return the run to go by and, on a GPU, the launches that went wrong."""
    settings = context.settings
    target = settings.target
    how = RunOptions(to_its_end=options.keep_passing or settings.pick > 1)
    if target:
        how = replace(how, on_slow=_warm_up(target, toolchain, context, options), allow_writes=settings.allow_writes)
    context.listener.working("Running the program")
    timeout = context.runners.limits(CompileRunner).timeout
    # Only the first run shows its progress. Later ones may go on side by side, behind other work.
    turns = itertools.chain([replace(how, on_progress=_progress(context))], itertools.repeat(how))

    def run_with(variables: Mapping[str, str]) -> ProgramRun:
        return run_input(source, toolchain, target, timeout, replace(next(turns), variables=variables))

    launches: list[Suspect] = []
    if target is None and machine_has_gpu():
        run, launches = watch_launches(run_with, context, toolchain, is_python=_is_python(source))
    else:
        run = run_with({})
    for note in notes_on([run.writes]):
        context.listener.say(note)
    if run.exit_code is None and not run.hung:
        context.listener.say("The program went on after a crash, and compiled no more, so it was stopped.")
    return run, launches


def _progress(context: Context) -> Callable[[int, str], None]:
    """Return what shows the count of the program's compiles, and its last line."""

    def show(compiles: int, line: str) -> None:
        noun = "compile" if compiles == 1 else "compiles"
        detail = f"{compiles:,} {noun}, {context.deadline.seconds_used:.0f} s"
        context.listener.working("Running the program", f"{detail}; last line: {line}" if line else detail)

    return show


def _is_python(source: Script | Command | Extract) -> bool:
    return not isinstance(source, Command) or bool(re.fullmatch(r"python[\d.]*|pytest", Path(source.words[0]).name))


def _compiles_not_seen(run: ProgramRun, target: Target | None, context: Context) -> list[str]:
    """Name the compiles that cannot be asked about, for a problem that any compile may have."""
    lost = dict.fromkeys(record.kernel for record in run.compiled if suspect_of(record, target) is None)
    parts = [f"the kernel `{kernel}`: it could not be recorded" for kernel in lost]
    # A failed compile that ends the program gets a row of its own, unless a condition is what we look for.
    if run.exit_code != 0 and (context.settings.when is not None or not run.unfinished):
        parts.append("the rest of the program: it stopped early, or ended with an error")
    return parts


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
