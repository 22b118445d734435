"""`repro versions`: find the question, and put it to every release."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triton_repro.bisect.followed import shows_a_missing_feature
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.table import ReleaseSurvey
from triton_repro.bisect.trial import Machines
from triton_repro.commands.capture import confirm, open_suspects
from triton_repro.commands.context import open_context
from triton_repro.commands.documents import cannot_tell
from triton_repro.commands.flags import name_idle_flags
from triton_repro.commands.program import Captured, CaptureOptions
from triton_repro.commands.question import is_about, question_asked, question_in, question_of
from triton_repro.commands.saving import save_releases
from triton_repro.doctor.installation import Installation
from triton_repro.inputs.source import BundleFile, Command, Input, InputLike, as_input
from triton_repro.model.errors import BrokenToolchain, Inconclusive, NoFailure, ReproError, UnreadableIr
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.release_table import ReleaseTable
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goals.condition import portable
from triton_repro.oracle.goals.table import goal_from_settings
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.system.cluster.workers import open_workers


def versions(  # noqa: PLR0913 - docs/reference.md shows these arguments
    source: InputLike = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    package: str = "triton",
    first: str | None = None,
    last: str | None = None,
    cluster: str | None = None,
) -> ReleaseTable:
    """Compile the case in `source` on the releases from `first` to `last`. A bundle keeps the table."""
    with open_context(settings, listener) as context:
        test = question_asked(context)
        source = Command(()) if test else as_input(source)
        bundle = read_bundle(source.path) if isinstance(source, BundleFile) else None
        jobs = 1 if test else context.settings.jobs  # tests share their folder, and may measure time
        workers = context.cleanup.enter_context(open_workers(cluster, jobs, context.listener))
        history = ReleaseHistory.of(package, Machines(workers, context.listener, context.settings.python))
        survey = ReleaseSurvey(history, history.between(first, last))
        name_idle_flags(context, source, also=["triton", "repo", "pick"] if test or bundle else [])

        if test:
            return survey.ask([test])
        if bundle is None or not isinstance(source, BundleFile):
            return _survey_input(source, survey, context)
        question = question_in(bundle, context)
        table = survey.ask([question])
        if package != "triton" or not is_about(bundle, question):  # a fork numbers its releases in its own way
            return table
        rows = [row.stored for row in table.rows if row.stored]
        saved = save_releases(source.path, bundle, rows, context)
        return replace(table, saved_in=saved)


def _survey_input(source: Input, survey: ReleaseSurvey, context: Context) -> ReleaseTable:
    """Follow how the input fails with the Triton that captures it. If it does not, look for any failure."""
    runner, suspects = _capture(source, survey, context)
    with contextlib.suppress(NoFailure, Inconclusive):
        job = confirm(source, suspects, runner, context)
        # An error in the front end may be a feature that this Triton lacks, so it counts only with --triton.
        if job.finding.failure.kind is not Kind.FRONTEND or context.settings.triton:
            return survey.ask([question_of(job)])
    table = survey.ask(_open_questions(suspects, runner, context))
    if suspects[0].not_run and all(row.verdict is not Verdict.SAME for row in table.rows):
        raise cannot_tell(suspects[0].not_run)
    return table


def _open_questions(suspects: Sequence[Suspect], runner: Runner, context: Context) -> list[Question]:
    """Ask of each compile whether it has the problem that the settings define, or else any problem."""
    asked = goal_from_settings(context)
    return [
        Question(
            suspect.case,
            portable(asked, suspect.case) if asked else None,
            type(runner),
            runner.limits,
            counts_limits=not suspect.configs,  # an autotuner passes over a config that does not fit
        )
        for suspect in suspects
    ]


def _capture(source: Input, survey: ReleaseSurvey, context: Context) -> Captured:
    """Capture with the first Triton that can read the input. If none can, raise the first one's error."""
    errors = []
    for toolchain in _readers(survey, context):
        try:
            return open_suspects(source, context, CaptureOptions(toolchain, keep_passing=True))
        except ReproError as error:
            errors.append(error)
            if not _another_triton_may_help(error):
                break
    raise errors[0]


def _another_triton_may_help(error: ReproError) -> bool:
    return isinstance(error, BrokenToolchain | UnreadableIr) or shows_a_missing_feature(error.quoted)


def _readers(survey: ReleaseSurvey, context: Context) -> Iterator[Toolchain]:
    """Yield the Triton that --triton names; or else the installed one, and then the releases from the newest."""
    chosen = context.tritons.under_test()
    if context.settings.triton:
        yield chosen
        return
    if Installation.of(chosen).triton:
        yield chosen
    for release in reversed(survey.releases):
        with survey.history.open_toolchain(release) as toolchain:
            yield toolchain
