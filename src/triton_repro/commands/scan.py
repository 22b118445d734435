"""The steps of a scan, in order."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.problems import prepared
from triton_repro.commands.program import CaptureOptions
from triton_repro.commands.shrink import ShrinkOptions, shrink_job
from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.inputs.source import Command, InputLike, Script, as_input
from triton_repro.model.case import Target
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import compare
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import EXAMPLES, machine_has_gpu, parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.table import goal_from_settings, goal_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REPORT
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.plain import run_script
from triton_repro.scan.bundles import ScanBundles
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
    with open_context(replace(settings, target=None, triton=None), listener) as context:
        toolchains = list(map(context.tritons.named, names))
        context = context.with_default_baseline(lambda: toolchains[0])
        goal, targets = goal_from_settings(context), targets or [_own_target(toolchains[0])]
        workers = context.cleanup.enter_context(open_workers(cluster, 1, context.listener)) if cluster else None
        compilers, compiling = _compilers(toolchains, names, targets[0], context), Compiling(context, workers)
        columns = _columns(source, targets, compilers, goal, compiling, context, keeps_servers=shrink)
        for note in notes_on(writes for column in columns for writes in column.recording.writes):
            context.listener.say(note)
        groups = group_failures(columns)
        found = replace(summarize(columns, groups, len(compiling.fresh)), only_new=only_new)
        origins: dict[int, Group | Job] = dict(enumerate(groups, 1))  # by the problem's number
        if context.settings.check:
            next_number = len(found.problems) + 1
            origins.update(enumerate(_check_on_the_gpu(source, compilers, found, context), next_number))
        bundles = ScanBundles(folder)
        found.checksums = bundles.checksums
        write_files(found, folder)  # before the bundles, which take far longer
        for number, problem in enumerate(found.problems, 1):
            if shrink and found.counts(problem):
                context.listener.say(f"Reducing problem {number} of {len(found.problems)}.")
                timed = context.with_budget(budget)
                try:
                    job = _job_for(origins.get(number), goal, compiling, timed)
                    with scratch_folder() as scratch:
                        shrink_job(
                            job, scratch / "repro.zip", ShrinkOptions(explain=explain), None, timed.runners.probes
                        )
                        problem.bundle = bundles.add(number, (scratch / "repro.zip").read_bytes())
                except (ReproError, OSError) as error:
                    problem.no_bundle = str(error).partition("\n")[0]
                write_files(found, folder)
                if timed.deadline.interrupted:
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
    toolchains: Sequence[Toolchain], names: Sequence[str | None], target: Target, context: Context
) -> list[Compiler]:
    """Each goes by its version, unless two share one. A revision never does, since it is not that release."""
    sample = simple_case(target)
    opened = list(in_parallel(lambda it: Compiler.open(it, sample, context), toolchains, context.settings.jobs))
    versions = [compiler.name for compiler in opened]
    revisions = [name for name in names if context.tritons.is_built(name)]
    return [
        replace(compiler, name=str(name)) if name in revisions or versions.count(compiler.name) > 1 else compiler
        for compiler, name in zip(opened, names, strict=True)
    ]


def _columns(
    source: Script | Command,
    targets: Sequence[Target],
    compilers: Sequence[Compiler],
    goal: Goal | None,
    compiling: Compiling,
    context: Context,
    keeps_servers: bool,
) -> list[Column]:
    survey, sample, columns = Survey(source, compiling, context), simple_case(targets[0]), list[Column]()
    named = context.tritons.baseline() if goal else None
    baseline = Compiler.open(named, sample, context) if named else compilers[0]
    for compiler in compilers:
        if compiling.stays_here(compiler) and not (compiler.store / "results").exists():
            context.runners.get(sample, compiler.toolchain, warm=True)  # it warms up while the command runs
        columns += survey.columns(targets, compiler)
        if all(it.recording.run.exit_code and not (it.recording.compiles or it.recording.stops) for it in columns):
            explain_no_failure(source, columns[0].recording.run, targets[0])
        if goal:
            for column in columns[-len(targets) :]:
                store = baseline.store.name
                column.conditions = compiling.conditions(goal, column.results, column.recording, compiler, store)
        if not keeps_servers:  # so that memory does not grow with the number of Tritons
            context.runners.close()
    return columns


def _job_for(group: Group | Job | None, asked: Goal | None, compiling: Compiling, context: Context) -> Job:
    """Open the job of the problem's first compile whose copy shows it. What the upgrade breaks comes first."""
    if group is None:
        raise ReproError("No compile fails, so there is no kernel to reduce.")
    if isinstance(group, Job):
        return replace(group, context=context)
    wanted = asked if asked and asked.failure.kind == group.failure.kind else None
    policy = replace(REPORT, counts_limits=True)
    hits = sorted(group.hits, key=lambda row: row[2] is not Age.NEW)
    copies = ((column, column.recording.suspect(hit.key)) for column, hit, _ in hits[:8])
    for column, suspect in copies:
        if suspect is None:
            continue
        runner = compiling.runner(column.recording, column.compiler)
        failure = runner.with_symbols(Oracle(runner, wanted, policy).answer(suspect.case).outcome).failure
        if failure and compare(failure, group.failure) is not Verdict.OTHER:
            finding = Finding(suspect, failure, runner.toolchain, runner.triton, runner.limits.timeout)
            return prepared(Job(finding, goal_of(failure), runner, context))
    raise ReproError("No copy of the kernel fails in this way by itself. Try `repro shrink` on one of its tests.")


def _check_on_the_gpu(
    source: Script | Command, compilers: Sequence[Compiler], found: Scan, context: Context
) -> list[Job]:
    """Adds to `found` the first launch that goes wrong with each Triton, as `repro shrink --check` finds it."""
    jobs: dict[str, Job] = {}
    problems: dict[str, Problem] = {}
    is_first_clear = True
    for compiler in compilers:
        is_later = compiler is not compilers[0]
        try:
            job = open_job(source, context, CaptureOptions(compiler.toolchain))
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
