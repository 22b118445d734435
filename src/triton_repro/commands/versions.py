"""One case on every release."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.trial import Trial, run_trials
from triton_repro.commands.capture import confirm, open_suspects
from triton_repro.commands.context import open_context
from triton_repro.commands.documents import cannot_tell
from triton_repro.commands.flags import name_idle_flags
from triton_repro.commands.program import Captured, CaptureOptions
from triton_repro.commands.question import is_about, question_asked, question_in, question_of
from triton_repro.commands.saving import save_in_bundle
from triton_repro.doctor.installation import Installation
from triton_repro.inputs.source import BundleFile, Command, Input, InputLike, as_input
from triton_repro.model.codec import Json, encode
from triton_repro.model.errors import BrokenToolchain, Inconclusive, NoFailure, ReproError
from triton_repro.model.evidence import merged_rows, release_row
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Evidence, Outcome, Subject
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goals.condition import portable
from triton_repro.oracle.goals.table import goal_from_settings, goal_of
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.runners.context import Context
from triton_repro.system.cluster.workers import Workers, open_workers

_MOST_CASES = 32  # of a program in which nothing has failed yet; each is compiled on every release
_MOST_TELLING = (Verdict.SAME, Verdict.OTHER, Verdict.UNKNOWN, Verdict.OK)
_CLEAR = (Verdict.SAME, Verdict.OK)
_MISSING_FEATURE = re.compile(
    r"unexpected keyword argument|module '[\w.]*' has no attribute|cannot import name|No module named 'triton\."
    r"|cannot read this IR"
)
_UNKNOWN_TARGET = re.compile(r"unsupported target|is not defined for option 'gpu-name'")


@dataclass(frozen=True)
class Row:
    version: str
    verdict: Verdict
    detail: str
    of_original: bool = False  # the original kernel answered, since the reduced one fails in another way
    stored: ReleaseRow | None = field(default=None, compare=False, repr=False)

    def to_json(self) -> Json:
        row: Json = encode(self.stored or ReleaseRow(self.version, self.verdict, self.detail))
        return row


@dataclass(frozen=True)
class ReleaseTable:
    rows: Sequence[Row]  # oldest first
    failure: Failure | None  # what `same` stands for; None if no release has a failure worth the name
    reference: str | None = None  # the release whose failure we picked, where the input did not settle it
    saved_in: Path | None = None
    subject: Subject = Subject.ORIGINAL  # what was compiled

    def to_json(self) -> Json:
        return {"releases": [row.to_json() for row in self.rows], "failure": self.failure and self.failure.to_json()}


def versions(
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
        asked = question_asked(context)
        source = Command(()) if asked else as_input(source)
        bundle = read_bundle(source.path) if isinstance(source, BundleFile) else None
        jobs = 1 if asked else context.settings.jobs  # tests share their folder, and may measure time
        workers = context.cleanup.enter_context(open_workers(cluster, jobs, context.listener))
        history = ReleaseHistory(package, context.settings, context.listener)
        survey = _Survey(history, history.between(first, last), workers, context)
        name_idle_flags(context, source, also=["triton", "repo", "pick"] if asked or bundle else [])
        if asked:
            return survey.of([asked])
        if bundle is None or not isinstance(source, BundleFile):
            return survey.of_program(source)
        question = question_in(bundle, context)
        table = survey.of([question])
        if package != "triton" or not is_about(bundle, question):  # a fork numbers its own way
            return table
        rows = [row.stored for row in table.rows if row.stored]
        saved = save_in_bundle(source.path, bundle, "releases", lambda old: merged_rows(old.releases, rows), context)
    return replace(table, saved_in=saved)


@dataclass(frozen=True)
class _Survey:
    history: ReleaseHistory
    releases: list[str]
    workers: Workers
    context: Context

    def of(self, questions: Sequence[Question]) -> ReleaseTable:
        """Put the questions to each release. If they ask for any problem, follow one of those that they find."""
        found = self._examine(questions, self.releases)
        if wanted := questions[0].failure:
            telling = [min(its, key=lambda each: _MOST_TELLING.index(each.decisive.verdict)) for its in found]
            return self._table(wanted, self._checked_with_the_original(questions[0], telling))
        outcomes = [[each.answer.outcome for each in evidence] for evidence in found]
        if chosen := choose_failure(outcomes):
            release, case, failure = chosen
            question = replace(questions[case], goal=goal_of(failure))
            table = self._table(failure, [question.recalled(its[case]) for its in outcomes])
            return replace(table, reference=self.releases[release])
        worst = [min(its, key=lambda outcome: outcome.passed) for its in outcomes]
        return self._table(None, [_of_no_interest(questions[0].recalled(outcome)) for outcome in worst])

    def of_program(self, source: Input) -> ReleaseTable:
        """Follow how it fails with the Triton that it is captured with. Only --triton can name a missing feature."""
        runner, suspects = self._capture(source)
        with contextlib.suppress(NoFailure, Inconclusive):
            job = confirm(source, suspects, runner, self.context)
            if job.finding.failure.kind is not Kind.FRONTEND or self.context.settings.triton:
                return self.of([question_of(job)])
        if len(suspects) > _MOST_CASES:
            count = len(suspects)
            self.context.listener.say(f"The input has {count} compiles. Only the first {_MOST_CASES} are tried.")
        asked = goal_from_settings(self.context)

        def question_for(suspect: Suspect) -> Question:
            goal = portable(asked, suspect.case) if asked else None
            # An autotuner passes over a config that does not fit.
            return Question(suspect.case, goal, type(runner), runner.limits, counts_limits=not suspect.configs)

        table = self.of([question_for(suspect) for suspect in suspects[:_MOST_CASES]])
        if suspects[0].not_run and all(row.verdict is not Verdict.SAME for row in table.rows):
            raise cannot_tell(suspects[0].not_run)
        return table

    def _checked_with_the_original(self, question: Question, found: list[Evidence]) -> list[Evidence]:
        """Run the original where the outcome changes and on the newest release; if it disagrees, on all."""
        if question.original is None:
            return found
        clear = [index for index, each in enumerate(found) if each.decisive.verdict in _CLEAR]
        telling = set(clear[-1:])
        for before, after in itertools.pairwise(clear):
            if found[before].decisive.verdict is not found[after].decisive.verdict:
                telling |= {before, after}
        found = self._with_original(question, found, sorted(telling))
        if all(each.of_original.verdict is each.decisive.verdict for each in found if each.of_original):
            return found
        return self._with_original(question, found, clear)

    def _with_original(self, question: Question, found: list[Evidence], indexes: Sequence[int]) -> list[Evidence]:
        missing = [index for index in indexes if not found[index].of_original]
        again = self._examine([question], [self.releases[index] for index in missing], tuple(Verdict))
        newer = {index: evidence for index, (evidence,) in zip(missing, again, strict=True)}
        return [newer.get(index, evidence) for index, evidence in enumerate(found)]

    def _capture(self, source: Input) -> Captured:
        """Capture with the first Triton that can read the input."""
        errors = []
        for toolchain in self._readers():
            try:
                return open_suspects(source, self.context, CaptureOptions(toolchain, keep_passing=True))
            except ReproError as error:
                errors.append(error)
                if not isinstance(error, BrokenToolchain) and not _MISSING_FEATURE.search(str(error)):
                    break
        raise errors[0]

    def _readers(self) -> Iterator[Toolchain]:
        """Yield the one that --triton names; or else the installed one, and then the releases from the newest."""
        chosen = self.context.tritons.under_test()
        if self.context.settings.triton:
            yield chosen
            return
        if Installation.of(chosen).triton:
            yield chosen
        for release in reversed(self.releases):
            with self.history.open_toolchain(release) as toolchain:
                yield toolchain

    def _examine(
        self,
        questions: Sequence[Question],
        releases: Sequence[str],
        check_original: Sequence[Verdict] = (Verdict.OTHER,),
    ) -> list[Sequence[Evidence]]:
        python = self.context.settings.python
        listener = self.context.listener
        trials = [Trial(self.history.compiler(release), python, questions, check_original) for release in releases]
        if not trials:
            return []
        found: dict[int, Sequence[Evidence]] = {}
        listener.working("Compiling on each release", f"0 of {len(trials)}")
        for index, result in run_trials(trials, self.workers):
            found[index] = result.evidence
            listener.working("Compiling on each release", f"{len(found)} of {len(trials)}")
        return [found[index] for index in range(len(trials))]

    def _table(self, failure: Failure | None, evidence: Sequence[Evidence]) -> ReleaseTable:
        rows = map(release_row, self.releases, evidence)
        return ReleaseTable(
            [Row(row.version, row.outcome, row.detail, bool(row.reduced), row) for row in rows],
            failure,
            subject=evidence[0].subject,
        )


def _of_no_interest(evidence: Evidence) -> Evidence:
    """Count a failure as another one, since no failure is followed."""
    if evidence.answer.verdict is not Verdict.SAME:
        return evidence
    return replace(evidence, answer=replace(evidence.answer, verdict=Verdict.OTHER))


def choose_failure(outcomes: Sequence[Sequence[Outcome]]) -> tuple[int, int, Failure] | None:
    """Choose the release, the case and the failure to follow, from each release's outcomes, oldest first.

    A bug that the newest release still has is the one to report. Failing that it is the earliest, since what
    follows a crash is often its incomplete fix. A refusal counts only where nothing else fails.
    """
    newest = len(outcomes) - 1
    found = [
        (_is_refusal(outcome.failure), release != newest, release, case, outcome.failure)
        for release, its_outcomes in enumerate(outcomes)
        for case, outcome in enumerate(its_outcomes)
        if outcome.failure and not _is_missing_feature(outcome.failure)
    ]
    return min(found)[2:] if found else None


def _is_refusal(failure: Failure) -> bool:
    """Return whether it is an error in the front end, or of a release that is older than the GPU."""
    return failure.kind is Kind.FRONTEND or bool(_UNKNOWN_TARGET.search(failure.message))


def _is_missing_feature(failure: Failure) -> bool:
    return failure.kind is Kind.FRONTEND and (failure.blames_kernel or bool(_MISSING_FEATURE.search(failure.message)))
