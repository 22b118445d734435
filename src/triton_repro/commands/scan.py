"""The steps of a scan, in order."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.commands.capture import open_job
from triton_repro.commands.shrink import shrink_job
from triton_repro.inputs.source import Command, InputLike, Script, as_input
from triton_repro.inputs.suspects import explain_no_failure
from triton_repro.model.case import Target
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import EXAMPLES, machine_has_gpu, parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goal import AnyProblem, Goal
from triton_repro.oracle.goals import goal_of, sought
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle, Purpose
from triton_repro.report.scan_bundles import ScanBundles
from triton_repro.runners.compile import simple_case
from triton_repro.runners.plain import run_script
from triton_repro.runners.workspace import Workspace
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.compiling import Compiling
from triton_repro.scan.files import check_folder, write_files
from triton_repro.scan.novelty import Age
from triton_repro.scan.problems import Group, group_failures, summarize
from triton_repro.scan.summary import Gap, Problem, Scan, Seen
from triton_repro.scan.survey import Survey
from triton_repro.system.cluster.workers import open_workers
from triton_repro.system.files import scratch_folder
from triton_repro.system.protection.writes import notes_on
from triton_repro.system.tasks import in_parallel
from triton_repro.system.text import last_line
from triton_repro.toolchains.choose import is_release_or_folder

_THIS_GPU = "this machine's GPU"
_NAME_THE_GPU = (
    "import triton\ngpu = triton.runtime.driver.active.get_current_target()\nprint(gpu.backend, gpu.arch, sep=':')"
)


def scan(
    source: InputLike,
    output: str | os.PathLike[str] = "scan",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    targets: Sequence[Target] = (),
    tritons: Sequence[str] = (),
    only_new: bool = False,
    shrink: bool = False,
    budget: float | None = None,
    explain: bool = True,
    cluster: str | None = None,
) -> Scan:
    """Compiles all that `source` launches, for each target with each Triton, and writes the reports to `output`."""
    source, folder, settings = as_input(source), Path(output), settings or Settings()
    targets = list(dict.fromkeys(targets or filter(None, [settings.target])))
    names: list[str | None] = [*dict.fromkeys(tritons)] or [settings.triton]
    if not isinstance(source, Command) and (not isinstance(source, Script) or source.path.suffix.lower() == ".ipynb"):
        raise ReproError(f"{source.path} is not a script. Give a script, or a command after `--`: -- pytest tests")
    if only_new and len(names) < 2:
        raise ReproError("--only-new compares with the first Triton, and there is no other. Give --triton twice.")
    if settings.check and not machine_has_gpu():
        raise ReproError("--check runs the kernels, and this machine has no GPU. Leave it out.")
    if not targets and not machine_has_gpu():
        raise ReproError(f"This machine has no GPU. Name those to compile for with --target, such as {EXAMPLES}.")
    check_folder(folder)
    with Workspace(replace(settings, target=None, triton=None), listener) as workspace:
        toolchains = list(map(workspace.toolchain_named, names))
        workspace.default_baseline = lambda: toolchains[0]
        goal, targets = sought(workspace), targets or [_own_target(toolchains[0])]
        workers = workspace.enter_context(open_workers(cluster, 1, workspace.listener)) if cluster else None
        compilers, compiling = _compilers(toolchains, names, targets[0], workspace), Compiling(workspace, workers)
        columns = _columns(source, targets, compilers, goal, compiling, workspace, keeps_servers=shrink)
        for note in notes_on(writes for column in columns for writes in column.recording.writes):
            workspace.listener.say(note)
        groups = group_failures(columns)
        found = replace(summarize(columns, groups, len(compiling.fresh)), only_new=only_new)
        origins: dict[int, Group | Job] = dict(enumerate(groups, 1))  # by the problem's number
        if workspace.settings.check:
            next_number = len(found.problems) + 1
            origins.update(enumerate(_check_on_the_gpu(source, compilers, found, workspace), next_number))
        bundles = ScanBundles(folder)
        found.checksums = bundles.checksums
        write_files(found, folder)  # before the bundles, which take far longer
        for number, problem in enumerate(found.problems, 1):
            if shrink and found.counts(problem):
                workspace.listener.say(f"Reducing problem {number} of {len(found.problems)}.")
                workspace.started = time.monotonic()
                workspace.deadline = None if budget is None else workspace.started + budget
                try:
                    job = _job_for(origins.get(number), goal, compiling, workspace)
                    with scratch_folder() as scratch:
                        shrink_job(job, scratch / "repro.zip", explain)
                        problem.bundle = bundles.add(number, (scratch / "repro.zip").read_bytes())
                except (ReproError, OSError) as error:
                    problem.no_bundle = str(error).partition("\n")[0]
                write_files(found, folder)
                if workspace.interrupted:
                    raise KeyboardInterrupt
        if shrink:
            bundles.remove_stale()
            write_files(found, folder)
    return found


def _own_target(toolchain: Toolchain) -> Target:
    answer = run_script(_NAME_THE_GPU, toolchain, 120)
    if answer is None or answer.returncode:
        raise ReproError(f"Triton finds no GPU. Name those to compile for with --target, such as {EXAMPLES}.")
    return parse_target(last_line(answer.stdout))


def _compilers(
    toolchains: Sequence[Toolchain], names: Sequence[str | None], target: Target, workspace: Workspace
) -> list[Compiler]:
    """Each goes by its version, unless two share one. A revision never does, since it is not that release."""
    sample = simple_case(target)
    opened = list(in_parallel(lambda it: Compiler.open(it, sample, workspace), toolchains, workspace.settings.jobs))
    versions = [compiler.name for compiler in opened]
    revisions = [name for name in names if name and not is_release_or_folder(name) and workspace.settings.repo]
    return [
        replace(compiler, name=str(name)) if name in revisions or versions.count(compiler.name) > 1 else compiler
        for compiler, name in zip(opened, names, strict=True)
    ]


def _columns(
    source: Script | Command,
    targets: Sequence[Target],
    compilers: Sequence[Compiler],
    goal: Goal,
    compiling: Compiling,
    workspace: Workspace,
    keeps_servers: bool,
) -> list[Column]:
    survey, sample, columns = Survey(source, compiling, workspace), simple_case(targets[0]), list[Column]()
    named = None if isinstance(goal, AnyProblem) else workspace.baseline()
    baseline = Compiler.open(named, sample, workspace) if named else compilers[0]
    for compiler in compilers:
        if compiling.stays_here(compiler) and not (compiler.store / "results").exists():
            workspace.runner(sample, compiler.toolchain, warm=True)  # it warms up while the command runs
        columns += survey.columns(targets, compiler)
        if all(it.recording.run.exit_code and not (it.recording.compiles or it.recording.stops) for it in columns):
            explain_no_failure(source, columns[0].recording.run, targets[0])
        for column in () if isinstance(goal, AnyProblem) else columns[-len(targets) :]:
            results, recording = column.results, column.recording
            column.conditions = compiling.conditions(goal, results, recording, compiler, baseline.store.name)
        if not keeps_servers:  # so that memory does not grow with the number of Tritons
            workspace.close_runners()
    return columns


def _job_for(group: Group | Job | None, asked: Goal, compiling: Compiling, workspace: Workspace) -> Job:
    """Open the job of the problem's first compile whose copy shows it. What the upgrade breaks comes first."""
    if group is None:
        raise ReproError("No compile fails, so there is no kernel to reduce.")
    if isinstance(group, Job):
        return group
    wanted = asked if asked.failure.kind == group.failure.kind else AnyProblem()
    hits = sorted(group.hits, key=lambda row: row[2] is not Age.NEW)
    copies = ((column, column.recording.suspect(hit.key)) for column, hit, _ in hits[:8])
    for column, suspect in copies:
        if suspect is None:
            continue
        runner = compiling.runner(column.recording, column.compiler)
        failure = runner.with_symbols(Oracle(runner, wanted, Purpose.REPORT).answer(suspect.case).outcome).failure
        if failure and (goal := goal_of(failure)).compare(group.failure) is not Verdict.OTHER:
            finding = Finding(suspect, failure, runner.toolchain, runner.triton, runner.limits.timeout)
            return Job(goal.prepare(finding, runner, workspace), goal, runner, workspace)
    raise ReproError("No copy of the kernel fails in this way by itself. Try `repro shrink` on one of its tests.")


def _check_on_the_gpu(
    source: Script | Command, compilers: Sequence[Compiler], found: Scan, workspace: Workspace
) -> list[Job]:
    """Adds to `found` the first launch that goes wrong with each Triton, as `repro shrink --check` finds it."""
    jobs: dict[str, Job] = {}
    problems: dict[str, Problem] = {}
    is_first_clear = True
    for compiler in compilers:
        is_later = compiler is not compilers[0]
        try:
            job = open_job(source, workspace, compiler.toolchain)
            if job.finding.suspect.sighting is None:
                raise ReproError(f"it stopped at a compile of `{job.finding.suspect.kernel}`")
        except NoFailure:
            continue
        except ReproError as error:
            is_first_clear &= is_later
            found.gaps.append(Gap("not-tried", "--check", _THIS_GPU, compiler.name, error.cause, new=is_first_clear))
            continue
        is_first_clear &= is_later
        kernel = job.finding.suspect.kernel or ""
        if kernel not in problems:
            jobs[kernel] = job
            # If the first Triton stopped at another launch, nobody knows how it does with this one.
            may_be_new = is_later and not is_first_clear
            problems[kernel] = Problem(job.finding.failure.stored, "run", is_first_clear, [], may_be_new=may_be_new)
        is_old = not (problems[kernel].new or problems[kernel].may_be_new)
        problems[kernel].seen.append(Seen(kernel, job.finding.case.target.name, compiler.name, [], old=is_old))
    found.problems += problems.values()
    return list(jobs.values())
