"""Takes a confirmed problem through the stages of a shrink, in the order in which a user needs their answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.commands import stages
from triton_repro.commands.output import write_output
from triton_repro.commands.parts import Audience, Parts, ShrinkResult
from triton_repro.doctor.checks import quick_checks
from triton_repro.explain.explanation import Explainer, Subjects
from triton_repro.explain.first import FirstAnswer
from triton_repro.explain.newest import NewestRelease
from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.kinds import min_hang_seconds, words_for
from triton_repro.model.problem import Problem
from triton_repro.model.shrunk import Explanation, Shrunk
from triton_repro.model.toolchain import MainCommit
from triton_repro.oracle.job import Job
from triton_repro.reducer.plan import Reduced
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.report.contents import contents_of
from triton_repro.report.files import bundle_files
from triton_repro.report.redact import Privacy, redact
from triton_repro.report.render import prepare_templates
from triton_repro.runners.context import Context
from triton_repro.runners.scripts.regression import regression_test
from triton_repro.system.interrupts import interrupts_held
from triton_repro.system.saved import keep_original
from triton_repro.system.tasks import Task
from triton_repro.toolchains.assemblers import chosen_programs


@dataclass(frozen=True)
class ShrinkOptions:
    include_original: bool = False
    anonymize: bool = False
    explain: bool = True
    fetch_newest: bool = False


def shrink_job(
    job: Job,
    path: Path,
    options: ShrinkOptions,
    previous: PreviousBundle | None = None,
    probes_before: int = 0,
    audience: Audience | None = None,
) -> ShrinkResult:
    """Take a confirmed problem to its bundle. `probes_before` were made for other problems of the same command."""
    context = job.context
    deadline = context.deadline
    audience = audience or Audience()
    explains = options.explain and job.kind.is_explained_by_variations
    cleaned = stages.clean(job, previous, anonymize=options.anonymize)
    parts = Parts(audience, cleaned.job.finding, cleaned.old_names, deadline)

    first = FirstAnswer(cleaned.job, cleaned.original if explains else None, parts.first_answer)
    first.give_a_head_start()
    deadline.end_stage("workaround")

    explainer = Explainer(first)
    smallest = _reduce(cleaned, options, first, parts, explainer if explains else None)

    checking_installation = Task(quick_checks, job.finding.toolchain, job.finding.case.target, context)
    newest = NewestRelease(smallest.reduced.job) if options.fetch_newest and deadline.has_time() else None
    Task(prepare_templates)
    if explains:
        explainer.start(_subjects(smallest.reduced, smallest.conclusion.case, smallest.original))
    smallest = stages.add_ir(smallest)
    deadline.end_stage("ir")
    explanation = explainer.result() if explains else Explanation(configs=smallest.conclusion.configs)
    parts.note_workarounds(explanation)
    deadline.end_stage("explain")

    writer = _Writer(path, previous, Privacy(include_original=options.include_original, anonymize=options.anonymize))
    with interrupts_held() as signals:
        shrunk = _gather(cleaned, smallest, explanation, checking_installation.result(), parts)
        if options.include_original and not shrunk.original:
            context.listener.say("--include-original has no effect: this machine does not have the original.")
        result = writer.write(replace(shrunk, probes=shrunk.probes - probes_before))
        if smallest.complete and (explanation.complete or not explains):
            for progress in smallest.progress:
                progress.forget()
        audience.written(result)
    if signals:
        deadline.note_stop(KeyboardInterrupt())
    later = result.shrunk
    if newest and deadline.has_time():
        later = replace(later, explanation=newest.tried_on(later))
    result = writer.update(result, stages.check_ir_with_the_fix(later, smallest.reduced.job), context)
    return replace(result, shrunk=replace(result.shrunk, interrupted=deadline.interrupted))


def _reduce(
    cleaned: stages.Cleaned, options: ShrinkOptions, first: FirstAnswer, parts: Parts, explainer: Explainer | None
) -> stages.Smallest:
    """Reduce the case, and pass it on after the first answer."""

    def explain_ahead(likely: Reduced) -> None:
        if explainer and cleaned.job.runner.jobs > 1:
            explainer.start(_subjects(likely, likely.best, cleaned.original))

    def pass_on(case: Case) -> None:
        first.wait()
        parts.reduced(case)

    try:
        smallest = stages.reduce_case(cleaned, explain_ahead, pass_on, may_ship_unreduced=options.include_original)
    except (ReproError, KeyboardInterrupt):
        first.wait()  # there will be no bundle, and a workaround is all that the user gets
        raise
    if launch := smallest.conclusion.launch:
        parts.first_answer(Explanation(workarounds=launch.workarounds))
    pass_on(smallest.conclusion.case)
    cleaned.job.context.deadline.end_stage("controls" if smallest.plan.has_controls else "reduce")
    return smallest


@dataclass(frozen=True)
class _Writer:
    path: Path
    previous: PreviousBundle | None
    privacy: Privacy

    def write(self, shrunk: Shrunk) -> ShrinkResult:
        result = self._rendered(shrunk)
        write_output(self.path, result.bundle.files)
        return result

    def update(self, written: ShrinkResult, later: Shrunk, context: Context) -> ShrinkResult:
        """Put later findings into the bundle, unless somebody has moved or changed that meanwhile."""
        if later == written.shrunk:
            return written
        with interrupts_held():
            context.deadline.end_stage("newest")
            shrunk = replace(later, seconds=context.deadline.seconds_used)
            result = self._rendered(shrunk)
            try:
                if read_bundle(self.path).files != written.bundle.files:
                    raise ReproError("it has changed meanwhile.")
                write_output(self.path, result.bundle.files)
            except ReproError as error:
                context.listener.say(f"What newer releases show is not saved in {self.path}: {error.cause}")
            return result

    def _rendered(self, shrunk: Shrunk) -> ShrinkResult:
        files = bundle_files(redact(contents_of(shrunk, self.previous), self.privacy))
        return ShrinkResult(self.path, Bundle.of(files), shrunk)


def _subjects(reduced: Reduced, case: Case, original: Case | None) -> Subjects:
    return Subjects(reduced.job, case, original, reduced.other_failures, reduced.nearby)


def _gather(
    cleaned: stages.Cleaned,
    smallest: stages.Smallest,
    explanation: Explanation,
    problems: Sequence[Problem],
    parts: Parts,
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
        seconds_to_script=parts.seconds_to_script if reduced.failure else None,
        seconds_to_workaround=parts.seconds_to_workaround,
        seconds_by_stage=job.context.deadline.seconds_by_stage,
        seconds_in_rounds=reduced.seconds_in_rounds,
        has_stopped_early=reduced.has_stopped_early,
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
