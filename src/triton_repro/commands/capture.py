"""Finds the compiles and launches that may be the problem, in any input."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.find_launch import watch_launches
from triton_repro.inputs.confirm import FLAKY_TRIES, REPLAY, SUSPECTS_PROBED, confirm
from triton_repro.inputs.documents import Document, read_document
from triton_repro.inputs.extract import Extract
from triton_repro.inputs.ir import note_other_release, open_ir
from triton_repro.inputs.own_failure import failed_suspects, oversized_suspects
from triton_repro.inputs.prose import Mention
from triton_repro.inputs.records import Record, suspect_of, suspects_of
from triton_repro.inputs.source import BundleFile, Command, Input, IrFile, Script
from triton_repro.inputs.suspects import explain_no_failure, run_input
from triton_repro.model.case import Case, Target
from triton_repro.model.errors import BrokenToolchain, Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.targets import machine_has_gpu
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goal import AnyProblem
from triton_repro.oracle.goals import sought
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle, Purpose
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.runner import Runner
from triton_repro.runners.workspace import Workspace, runner_type
from triton_repro.system.files import scratch_folder
from triton_repro.system.protection.writes import notes_on
from triton_repro.system.tasks import Task
from triton_repro.toolchains.choose import choose_toolchain

_SEARCH_CPU_SECONDS = 15.0
_PARTS_NAMED = 12


def open_job(source: Input, workspace: Workspace, toolchain: Toolchain | None = None) -> Job:
    """`toolchain` takes the place of the one that the settings name."""
    runner, suspects = open_suspects(source, workspace, toolchain)
    workspace.listener.working("Confirming the failure")
    try:
        return confirm(source, suspects, runner, workspace)
    except NoFailure:
        if suspects[0].not_run:
            raise cannot_tell(suspects[0].not_run) from None
        raise


def cannot_tell(not_run: Sequence[str]) -> Inconclusive:
    """Return the error for an input in which nothing failed, but of which some parts were not run."""
    parts = "".join(f"  {part}\n" for part in not_run[:_PARTS_NAMED])
    if len(not_run) > _PARTS_NAMED:
        parts += f"  and {len(not_run) - _PARTS_NAMED} more\n"
    return Inconclusive(
        f"Cannot tell whether the input fails. No failure was seen, but these parts were not run:\n{parts}"
        "If one of them launches a kernel, give it as a script, or as a command after `--`."
    )


def open_suspects(
    source: Input, workspace: Workspace, toolchain: Toolchain | None = None, *, keep_passing: bool = False
) -> tuple[Runner, list[Suspect]]:
    """The compiles that `source` holds or failed in, not yet probed, and a warm runner for them.

    With `keep_passing`, a program's compiles that succeeded follow those that did not.
    """
    keep_passing |= not isinstance(sought(workspace), AnyProblem)
    if isinstance(source, Script | IrFile) and (document := read_document(source, workspace.settings)):
        return _open_document(source.path, document, workspace, toolchain, keep_passing)
    if isinstance(source, IrFile):
        return open_ir(source.path, workspace, toolchain, keep_passing=keep_passing)
    if not isinstance(source, BundleFile):
        toolchain = toolchain or workspace.toolchain()
        return _run_the_program(source, workspace, toolchain, workspace.settings.target, keep_passing)
    bundle = read_bundle(source.path)
    known, case = bundle.known, case_in(bundle, workspace)
    runner = workspace.runner(case, toolchain or workspace.toolchain(case), warm=True)
    note_other_release("The bundle", known.triton.version.removeprefix("unknown"), runner, workspace.listener)
    configs = [row.config for row in known.autotune]
    condition = bundle.failure if bundle.failure.kind is Kind.CONDITION else None
    suspect = Suspect(case, known.kernel, known.origin.module, known.config, configs, caveats=known.caveats)
    return runner, [replace(suspect, condition=condition)]


def case_in(bundle: Bundle, workspace: Workspace) -> Case:
    """For the target that the settings name, and with the bundle's timeout unless they name one."""
    workspace.recorded_timeout = bundle.timeout
    for variable, program in (bundle.known.programs or {}).items():
        if variable not in os.environ:
            workspace.listener.say(f"The bundle fails with {program}, and {variable} is not set to name one.")
    target = workspace.settings.target if runner_type(bundle.case).uses_triton else None
    return workspace.with_built_tool(replace(bundle.case, target=target or bundle.case.target))


def _open_document(
    path: Path, document: Document, workspace: Workspace, toolchain: Toolchain | None, keep_passing: bool
) -> tuple[Runner, list[Suspect]]:
    """The first of its programs in which a compile fails, or else its IR. If none will do, the first says why."""
    settings, say, stated = workspace.settings, workspace.listener.say, document.stated

    @functools.cache
    def chosen() -> Toolchain:
        if toolchain or settings.triton or settings.python:
            return toolchain or workspace.toolchain()
        release = _taken(document.name, stated.releases, "Triton", "--triton", say)
        if release and release < "3":
            say(f"Triton {release} is older than 3.0, the first that we can run, so the installed one is used.")
        return choose_toolchain(None, release if release and release >= "3" else None, say)

    @functools.cache
    def stated_target() -> Target | None:
        return stated.target if _taken(document.name, stated.gpus, "the target", "--target", say) else None

    def run(make: Callable[[], Extract]) -> tuple[Runner, list[Suspect]]:
        program = make()
        for note in program.notes:
            say(note)
        target = program.target or settings.target or stated_target()
        if program.unsafe and (target is None or settings.allow_writes):
            raise ReproError(
                f"{program.unsafe} The later cells may then change other files than you meant.\n"
                "Run that part yourself and remove it. Or give --target and no --allow-writes, to hold back the writes."
            )
        try:
            runner, suspects = _run_the_program(program, workspace, chosen(), target, keep_passing)
        except NoFailure:
            if program.not_run:
                raise cannot_tell(program.not_run) from None
            raise
        return runner, [replace(suspect, not_run=program.not_run) for suspect in suspects]

    def read_ir() -> tuple[Runner, list[Suspect]]:
        if document.programs:
            say(f"Taking the IR in {document.name}.")
        if not (document.ir_names_a_gpu or settings.tool or settings.target):
            workspace.assume_target(stated_target())
        with scratch_folder() as folder:
            copy = folder / f"{path.stem}.log"
            copy.write_text(document.log or "", encoding="utf-8", errors="replace")
            try:
                file = path if document.log is None else copy
                return open_ir(file, workspace, None if settings.tool else chosen(), keep_passing=keep_passing)
            except ReproError as error:
                raise type(error)(str(error).replace(str(copy), document.name)) from None

    programs = () if document.has_ir and settings.tool else document.programs
    attempts: list[Callable[[], tuple[Runner, list[Suspect]]]] = [
        *(functools.partial(run, make) for make in programs),
        *[read_ir] * document.has_ir,
    ]
    errors: list[ReproError] = []
    for attempt in attempts:
        try:
            return attempt()
        except BrokenToolchain:
            raise
        except ReproError as error:
            errors.append(error)
            if len(attempts) > 1:
                say(error.cause.removesuffix(":"))
    # "It does not fail" must hold for all of it.
    raise next((error for error in errors if not isinstance(error, NoFailure)), errors[0])


def _taken(name: str, mentions: Sequence[Mention], what: str, flag: str, say: Callable[[str], None]) -> str | None:
    words = [f"`{' '.join(mention.words.replace('`', '').split())}`" for mention in mentions]
    if len(mentions) > 1:
        say(f"{name} names {' and '.join(words[:4])}, so none of them is taken. Choose with {flag}.")
    elif mentions:
        say(f"Taking {what} {mentions[0].value}, since {name} says {words[0]}. {flag} chooses another.")
        return mentions[0].value
    return None


def _run_the_program(
    source: Script | Command | Extract,
    workspace: Workspace,
    toolchain: Toolchain,
    target: Target | None,
    keep_passing: bool,
) -> tuple[Runner, list[Suspect]]:
    listener = workspace.listener
    if target:  # it warms up while the program runs
        warming = workspace.runner(simple_case(target), toolchain, warm=True)
        workspace.callback(Task(workspace.beside_the_program, warming).cancel)
    listener.working("Running the program")

    def replay_ahead(record: Record) -> None:
        """If this compile ends badly, its replay would take as long again."""
        is_ours = target and not keep_passing and warming.jobs > 1 and record.toolchain(toolchain) == toolchain
        if is_ours and (suspect := suspect_of(record, target)):
            warming.run_ahead(suspect.case, REPLAY)

    timeout, to_its_end = workspace.limits(CompileRunner).timeout, keep_passing or workspace.settings.pick > 1
    allow_writes = target is not None and workspace.settings.allow_writes
    run_it = functools.partial(
        run_input,
        source,
        toolchain,
        target,
        timeout,
        to_its_end=to_its_end,
        on_slow=replay_ahead,
        allow_writes=allow_writes,
    )
    on_the_gpu = target is None and machine_has_gpu()
    run, suspects = watch_launches(run_it, workspace, toolchain) if on_the_gpu else (run_it(), [])
    for note in notes_on([run.writes]):
        listener.say(note)
    records = [*run.unfinished, *run.compiled]
    if run.exit_code is None and not run.hung:
        listener.say("The program went on after a crash, and compiled no more, so it was stopped.")
    suspects = suspects or failed_suspects(run, target) or oversized_suspects(run, target)
    if keep_passing and not (suspects and suspects[0].sighting):
        known = {suspect.case for suspect in suspects}
        suspects += [suspect for suspect in suspects_of(run.compiled, target) if suspect.case not in known]
    passed = [] if suspects or run.exit_code != 0 else suspects_of(run.compiled, target)[:SUSPECTS_PROBED]
    if not suspects and not passed:
        explain_no_failure(source, run, target)
    used = records[0].toolchain(toolchain) if records else toolchain
    runner = workspace.runner((suspects or passed)[0].case, used, warm=True)
    if not suspects:
        listener.working("Compiling again, in case the failure is flaky")
        suspects = _fails_sometimes(passed, runner, FLAKY_TRIES) or explain_no_failure(source, run, target)
    return runner, suspects


def _fails_sometimes(suspects: Sequence[Suspect], runner: Runner, tries: int) -> list[Suspect]:
    """Compiles them again and again, for a short while. Gives the first that has a problem, if one does."""
    oracle = Oracle(runner, AnyProblem(Kind.RESOURCES), Purpose.FINISH)
    answers = oracle.in_order([*suspects] * tries, lambda suspect: suspect.case, cpu_seconds=_SEARCH_CPU_SECONDS)
    with contextlib.closing(answers):
        failing = ((suspect, answer.outcome.failure) for suspect, answer in answers)
        # The front end is steady, so what it refuses is our copy of the kernel.
        return next(([suspect] for suspect, failure in failing if failure and failure.stage != "frontend"), [])
