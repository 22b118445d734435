"""The steps of a shrink, in order."""

import functools
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from triton_repro.commands.capture import open_job
from triton_repro.doctor.checks import quick_checks
from triton_repro.explain.explanation import Explaining, Explanation
from triton_repro.inputs.source import BundleFile, InputLike, as_input
from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.codec import encode
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.finding import Finding
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.goal import Conclusion, Stage
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.reducer.anonymize import rename_identifiers
from triton_repro.reducer.ir import reduce_ir
from triton_repro.reducer.stages import reduce_case
from triton_repro.report.bundle.archive import Bundle, is_bundle, write_bundle
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.report.contents import Shrunk, bundle_files
from triton_repro.report.privacy import without_paths
from triton_repro.report.render import prepare_templates
from triton_repro.runners.runner import Runner
from triton_repro.runners.workspace import Workspace
from triton_repro.system.interrupts import interrupts_held
from triton_repro.system.saved import keep_original
from triton_repro.system.tasks import Task, in_parallel


@dataclass(frozen=True)
class ShrinkResult:
    path: Path
    bundle: Bundle
    shrunk: Shrunk


def shrink(
    source: InputLike,
    output: str | os.PathLike[str] = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    budget: float | None = None,
    include_original: bool = False,
    anonymize: bool = False,
    explain: bool = True,
    fetch_newest: bool = False,
    on_failure: Callable[[Finding], None] = lambda _: None,
) -> ShrinkResult:
    """Reduces the failure in `source` and writes a bundle. `on_failure` hears of it as soon as it is known."""
    source, path = as_input(source), Path(output)
    previous = PreviousBundle.read(source.path) if isinstance(source, BundleFile) else None
    _check_output(path)  # before the work, so that none is lost
    with Workspace(settings, listener, budget) as workspace:
        workspace.beside_the_program = functools.partial(_start_servers, workspace)
        job = open_job(source, workspace)
        on_failure(job.finding)
        explain = explain and job.goal.is_explained_by_variations
        if fetch_newest and not (explain and job.runner.uses_triton):
            fetch_newest = False
            workspace.has_no_effect("fetch-newest")
        shrunk = _shrink(
            job, previous, anonymize=anonymize, explains=explain, newest=fetch_newest, private=not include_original
        )
        if include_original and not shrunk.original:
            workspace.listener.say("--include-original has no effect: this machine does not have the original.")
        with interrupts_held() as signals:
            files = bundle_files(shrunk, include_original, previous)
            try:
                _check_output(path)  # the program may have written there
                write_bundle(path.resolve(), files)
            except OSError as error:
                raise ReproError(
                    f"Cannot write {path}: {error.strerror}.\n"
                    "Free some space or choose another place with -o; the same command goes on from its best result."
                ) from None
            for forget_progress in job.on_success if job.complete else ():
                forget_progress()
    return ShrinkResult(path, Bundle.of(files), replace(shrunk, interrupted=True) if signals else shrunk)


def shrink_job(job: Job, path: Path, explain: bool) -> None:
    """For a command that has found several problems in one workspace."""
    _check_output(path)
    before, explains = job.workspace.probes, explain and job.goal.is_explained_by_variations
    shrunk = _shrink(job, None, anonymize=False, explains=explains, newest=False, private=True)
    write_bundle(path.resolve(), bundle_files(replace(shrunk, probes=shrunk.probes - before), False, None))
    for forget_progress in job.on_success if job.complete else ():
        forget_progress()


def _shrink(
    job: Job, previous: PreviousBundle | None, *, anonymize: bool, explains: bool, newest: bool, private: bool
) -> Shrunk:
    if previous:
        job.finding = replace(job.finding, suspect=previous.with_heuristics(job.finding.suspect))
    workspace, suspect, neighbours = job.workspace, job.finding.suspect, Neighbours(job)
    problems = Task(quick_checks, job.finding.toolchain, suspect.case.target, workspace)
    # What must not reach the bundle goes before the reduction, so that the text that is verified is what ships.
    if isinstance(suspect.case, IrCase):
        suspect = replace(suspect, case=replace(suspect.case, text=without_paths(suspect.case.text)))
        job.finding = replace(job.finding, suspect=suspect)
    old_names = rename_identifiers(job) if anonymize else None
    given = job.finding.case
    original = previous.original(job.finding, renamed=anonymize) if previous else given
    started: dict[tuple[Case, Case | None], Explaining] = {}

    def start_explaining(case: Case, original: Case | None) -> Explaining | None:
        for stale in started.keys() - {(case, original)}:
            started.pop(stale).cancel()
        if explains and not started:
            started[case, original] = Explaining(case, original, job, neighbours, newest=newest, private=private)
        return started.get((case, original))

    if isinstance(given, KernelCase):
        reduced = reduce_case(
            given, job, neighbours, lambda best: job.runner.jobs > 1 and start_explaining(best, original)
        )
        failure, ir, rounds = reduced.failure, None, reduced.rounds
        _require_reduced(job, is_finished=reduced.is_finished, private=private)
        result = job.goal.conclude(reduced.chain, job.finding, workspace, job.complete)
        result = replace(result, control=result.control or (str(reduced.control) if reduced.control else None))
    else:
        ir = reduce_ir(given, job)
        assert ir is not None
        _require_reduced(job, is_finished=ir.is_finished, private=private)
        failure, result, rounds = ir.failure, Conclusion(ir.case, given), None
    if failure is None and job.complete:  # a run that was cut short may hand over what it has, marked as not verified
        raise Inconclusive(
            "The kernel fails in our probes, but not in the same way as a script in a fresh process.\n"
            "That points to a bug that depends on the layout of memory or, for a hang, to a run that ends "
            "soon after the timeout. Run it again, or with another --timeout."
        )
    seconds_to_script, case = workspace.seconds if failure else None, result.case
    if result.launch and original != given:
        result.launch.workarounds = ()  # they were not tried on the original
    original = result.original if original == given else original
    key = keep_original(original) if original and original != case else None

    Task(prepare_templates)
    explaining = start_explaining(case, original)
    if ir is None and Stage.IR in job.goal.stages and job.finding.failure.stage != "frontend":
        ir = reduce_ir(case, job, is_spread=job.goal.is_spread(failure or job.finding.failure))
    complete = job.complete  # it speaks of the reduction alone
    explanation = explaining.result() if explaining else Explanation(configs=dict(result.configs))
    return Shrunk(
        finding=job.finding,  # the reduction may have updated its rate
        original=original,
        case=case,
        failure=failure or job.finding.failure,
        script=job.script(case),
        verified=failure is not None,
        control=result.control,
        ir=ir,
        explanation=explanation,
        problems=problems.result(),
        old_names=old_names,
        probes=workspace.probes,
        rounds=rounds,
        seconds=workspace.seconds,
        seconds_to_script=seconds_to_script,
        complete=complete,
        interrupted=workspace.interrupted,
        launch=encode(result.launch),
        original_key=key,
        advice=job.goal.advice,
        files=result.files,
        summary=result.summary,
        original_ending=job.goal.ending(original) if original else "",
    )


def _require_reduced(job: Job, *, is_finished: bool, private: bool) -> None:
    """Raise unless the case is reduced, or the user has asked for a bundle that may hold all of it."""
    workspace = job.workspace
    if is_finished or not private or workspace.deadline is not None:
        return
    if workspace.interrupted:
        workspace.listener.say(
            "No bundle was written, since it would hold much of your unreduced kernel.\n"
            "Run the same command to go on from here. With --budget 0 added, it writes a bundle at once."
        )
        raise KeyboardInterrupt
    raise Inconclusive(
        "No smaller case hangs for the whole timeout, so a bundle would hold your unreduced one.\n"
        "Try a smaller --timeout, or add --include-original to write that bundle."
    )


def _start_servers(workspace: Workspace, runner: Runner) -> None:
    """Those that the checks of a reduced kernel will need, on no more cores than the program leaves."""

    def start(version: Version | None) -> None:
        if started := nearby.start(version) if version else workspace.witness(runner):
            started.wait_until_started()

    if runner.jobs > 1:
        runner.wait_until_started()
        nearby = NearbyReleases(runner, workspace)
        list(in_parallel(start, [*itertools.chain(*nearby.sides()), None], runner.jobs - 1))


def _check_output(path: Path) -> None:
    """Nothing is ever replaced but a bundle or an empty file."""
    if path.is_dir():
        raise ReproError(f"-o {path}: this is a folder. Give the name of a file, such as {path / 'repro.zip'}.")
    if not (folder := path.resolve().parent).is_dir() or not os.access(folder, os.W_OK):
        raise ReproError(f"-o {path}: the folder {path.parent} is missing or not writable. Choose another place.")
    if path.exists() and not path.is_file():
        raise ReproError(f"-o {path}: this is a device or a pipe. Give the name of a file.")
    if path.exists() and path.stat().st_size and not is_bundle(path):
        raise ReproError(f"-o {path}: this file is not a bundle, so it is never replaced. Choose another name.")
