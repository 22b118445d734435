"""`repro shrink`: the stages, in order."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from triton_repro.commands import stages
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.output import check_output, write_output
from triton_repro.commands.program import CaptureOptions
from triton_repro.doctor.checks import quick_checks
from triton_repro.explain.explanation import Explainer, Subjects
from triton_repro.inputs.source import BundleFile, InputLike, as_input
from triton_repro.model.case import Case
from triton_repro.model.errors import NoFailure
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import min_hang_seconds, words_for
from triton_repro.model.problem import Problem
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.shrunk import Explanation, Shrunk
from triton_repro.model.toolchain import MainCommit
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.reducer.plan import Reduced
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.report.contents import contents_of
from triton_repro.report.files import bundle_files
from triton_repro.report.redact import Privacy, redact
from triton_repro.report.render import prepare_templates
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.runners.scripts.regression import regression_test
from triton_repro.system.interrupts import interrupts_held
from triton_repro.system.saved import keep_original
from triton_repro.system.tasks import Task, in_parallel
from triton_repro.toolchains.assemblers import chosen_programs


@dataclass(frozen=True)
class ShrinkOptions:
    include_original: bool = False
    anonymize: bool = False
    explain: bool = True
    fetch_newest: bool = False


@dataclass(frozen=True)
class ShrinkResult:
    path: Path
    bundle: Bundle
    shrunk: Shrunk


def shrink(  # noqa: PLR0913 - docs/api.md shows these arguments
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
    """Reduce the failure in `source` and write a bundle. `on_failure` hears of it as soon as it is known."""
    source = as_input(source)
    path = Path(output)
    previous = PreviousBundle.read(source.path) if isinstance(source, BundleFile) else None
    check_output(path)  # before the work, so that none is lost
    with open_context(settings, listener, budget) as context:
        try:
            job = open_job(source, context, CaptureOptions(prewarm=lambda runner: _start_servers(runner, context)))
        except NoFailure:
            name_idle_flags(context, source)
            raise
        on_failure(job.finding)
        if fetch_newest and not (explain and job.kind.is_explained_by_variations and job.runner.uses_triton):
            fetch_newest = False
            context.listener.say(no_effect("fetch-newest"))
        result = shrink_job(job, path, ShrinkOptions(include_original, anonymize, explain, fetch_newest), previous)
        name_idle_flags(context, source, job.finding.case, job.finding.failure)
    return result


def shrink_job(
    job: Job, path: Path, options: ShrinkOptions, previous: PreviousBundle | None = None, probes_before: int = 0
) -> ShrinkResult:
    """Take a confirmed problem to its bundle. `probes_before` were made for other problems of the same command."""
    context = job.context
    explains = options.explain and job.kind.is_explained_by_variations
    explainer = Explainer(fetch_newest=options.fetch_newest)
    checking_installation = Task(quick_checks, job.finding.toolchain, job.finding.case.target, context)

    def explain_ahead(likely: Reduced) -> None:
        if explains and job.runner.jobs > 1:
            explainer.start(_subjects(likely, likely.best, cleaned.original))

    cleaned = stages.clean(job, previous, anonymize=options.anonymize)
    smallest = stages.reduce_case(cleaned, explain_ahead, may_ship_unreduced=options.include_original)
    seconds_to_script = context.deadline.seconds_used if smallest.reduced.failure else None
    Task(prepare_templates)
    if explains:
        explainer.start(_subjects(smallest.reduced, smallest.conclusion.case, smallest.original))
    smallest = stages.add_ir(smallest)
    explanation = explainer.result() if explains else Explanation(configs=smallest.conclusion.configs)
    shrunk = _gather(cleaned, smallest, explanation, checking_installation.result(), seconds_to_script)
    shrunk = replace(shrunk, probes=shrunk.probes - probes_before)

    if options.include_original and not shrunk.original:
        context.listener.say("--include-original has no effect: this machine does not have the original.")
    privacy = Privacy(include_original=options.include_original, anonymize=options.anonymize)
    with interrupts_held() as signals:
        files = bundle_files(redact(contents_of(shrunk, previous), privacy))
        write_output(path, files)
        if smallest.complete and (explanation.complete or not explains):
            for progress in smallest.progress:
                progress.forget()
    if signals:
        shrunk = replace(shrunk, interrupted=True)
    return ShrinkResult(path, Bundle.of(files), shrunk)


def _subjects(reduced: Reduced, case: Case, original: Case | None) -> Subjects:
    return Subjects(reduced.job, case, original, reduced.other_failures, reduced.nearby)


def _gather(
    cleaned: stages.Cleaned,
    smallest: stages.Smallest,
    explanation: Explanation,
    problems: Sequence[Problem],
    seconds_to_script: float | None,
) -> Shrunk:
    """Put what the stages found into one value, and keep the original in the cache."""
    reduced = smallest.reduced
    conclusion = smallest.conclusion
    original = smallest.original
    job = reduced.job
    failure = reduced.failure or job.finding.failure
    script = job.script(conclusion.case)
    return Shrunk(
        finding=job.finding,
        original=original,
        case=conclusion.case,
        failure=failure,
        script=script,
        regression_test=regression_test(conclusion.case, script, min_hang_seconds(failure, job.finding.timeout)),
        programs=chosen_programs(job.finding.toolchain),
        verified=reduced.failure is not None,
        control=conclusion.control,
        ir=smallest.ir,
        explanation=explanation,
        problems=problems,
        old_names=cleaned.old_names,
        probes=job.context.runners.probes,
        rounds=smallest.rounds,
        seconds=job.context.deadline.seconds_used,
        seconds_to_script=seconds_to_script,
        complete=smallest.complete,
        interrupted=job.context.deadline.interrupted,
        launch=conclusion.launch,
        original_key=keep_original(original) if original and original != conclusion.case else None,
        advice=conclusion.advice or words_for(failure).advice,
        files=conclusion.files,
        summary=conclusion.summary,
        original_script=job.runner.script(original, job.goal.script_check(original).ending) if original else "",
        on_main=_commit_on_main(job),
    )


def _commit_on_main(job: Job) -> MainCommit | None:
    """Return the commit of the job's Triton, if --triton chose it as a nightly of main."""
    commit = job.context.tritons.commit_on_main(job.context.settings.triton) if job.runner.uses_triton else None
    return commit if commit and commit.nightly == job.finding.triton.version else None


def _start_servers(runner: Runner, context: Context) -> None:
    """Start the servers that the checks of a reduced kernel will need, on the cores that the program leaves idle."""
    if runner.jobs == 1:
        return
    runner.wait_until_started()
    nearby = NearbyReleases(runner, context)

    def start(version: Version | None) -> None:
        started = nearby.start(version) if version else context.runners.fresh(runner)
        if started:
            started.wait_until_started()

    list(in_parallel(start, [*itertools.chain(*nearby.sides()), None], runner.jobs - 1))
