"""Is it fixed already? Asks as few of the cached releases as can say so; `repro versions` asks them all."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from triton_repro.explain.conditions import EXPLAINING_PATIENCE
from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.evidence import release_row
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Evidence, Outcome
from triton_repro.model.torch_pins import pinned_tritons
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import OutcomesByRelease
from triton_repro.oracle.survey import Question
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.toolchains.releases import package_of

_FEW = 3  # with no more others than these in the cache, all are asked


def search(current: Version, others: Sequence[Version], compiles: Callable[[Version], bool]) -> Version | None:
    """Find the release that fixed it: it and the newest compile, and the one before it does not."""
    newer = sorted(version for version in others if version > current)
    if not newer or not compiles(newer[-1]):
        return None
    bad = -1
    good = len(newer) - 1
    while good - bad > 1:
        middle = 0 if bad < 0 else (bad + good) // 2  # most crashes are gone in the very next release
        if compiles(newer[middle]):
            good = middle
        else:
            bad = middle
    return newer[good]


def known_releases(job: Job) -> list[Version]:
    """List the releases that are known to exist without asking the network, oldest first."""
    if not job.runner.uses_triton:
        return []
    cached = NearbyReleases(job.runner, job.context, job.finding.triton).others()
    is_upstream = package_of(job.finding.triton.distribution) == "triton"
    return sorted({*cached, *pinned_tritons()}) if is_upstream else cached


def ask_about_original(original: Case, job: Job) -> Iterator[tuple[Version, Evidence]]:
    """Yield how the user's own kernel fares on the newest cached release and, unless that helps, before ours.

    These are at most two compiles, however many releases the cache has.
    """
    releases = NearbyReleases(job.runner, job.context, job.finding.triton)
    newer, older = releases.sides()
    question = replace(question_about(original, original, job), case_is_original=True)
    versions = [*newer[-1:], *older[:1]] if job.kind.is_quick else newer[-1:]
    for version in versions:
        try:
            evidence = question.examine(releases.runner(version), tick=job.context.deadline.check)
        except ReproError as error:
            evidence = question.unanswered(error.cause)
        if evidence.answer.verdict is not Verdict.UNKNOWN:
            job.on_releases.setdefault(version, {})[original] = evidence.answer.outcome
        yield version, evidence
        if evidence.answer.verdict is Verdict.OK:
            return


def question_about(case: Case, original: Case | None, job: Job) -> Question:
    """Word the question for other releases."""
    return Question(
        case,
        job.goal,
        type(job.runner),
        job.runner.limits,
        rate=job.finding.rate,
        original=None if original == case else original,
        is_reduced=original != case,
        wait=job.wait(EXPLAINING_PATIENCE),
    )


class ReleaseSurvey:
    """Puts each answer into `found` as it comes, so that an interrupt loses none."""

    def __init__(self, question: Question, job: Job, known: OutcomesByRelease, found: dict[Version, Evidence]) -> None:
        self._question = question
        self._job = job
        self._known = known
        self._found = found
        self._releases = NearbyReleases(job.runner, job.context, job.finding.triton)

    def run(self) -> None:
        """Ask the releases. May raise OutOfTime."""
        current = self._releases.current
        others = self._releases.others()
        if not current or not others:
            return
        self._recall(current, others)
        if others[-1] > current and self._job.kind.is_quick:  # the original decides whether an upgrade helps
            self._row(others[-1], (Verdict.OK, Verdict.SAME, Verdict.OTHER))
        # A release that turns the kernel down says nothing of the bug.
        while others and others[-1] > current and self._row(others[-1]).refused:
            others.pop()
        has_original = self._question.original is not None
        fixed = search(current, others, self._compiles)
        if fixed and has_original and not self._original_compiles(fixed):  # it may meet a second bug there
            search(fixed, others, self._original_compiles)
        if self._job.kind.is_quick:
            worth_a_row = others if len(others) <= _FEW else others[-1:]
            for version in worth_a_row:
                self._row(version)
        # Only the original can show a regression.
        older = [version for version in self._found if version < current]
        if older and has_original:
            self._original_compiles(max(older))

    def _recall(self, current: Version, others: Sequence[Version]) -> None:
        """Enter what is known without a run: of our own release, and of those that earlier stages asked."""
        finding = self._job.finding
        if str(current) == finding.triton.version:
            here = self._question.recalled(Outcome(finding.failure))
            self._found[current] = replace(here, of_original=here.answer if self._question.original else None)
        for version in others:
            if self._known.get(version):
                self._row(version)

    def _compiles(self, version: Version) -> bool:
        row = self._row(version)
        return Verdict.OK in (row.outcome, row.original)

    def _original_compiles(self, version: Version) -> bool:
        return self._row(version, (Verdict.OK, Verdict.OTHER)).original is Verdict.OK

    def _row(self, version: Version, check_original: Container[Verdict] = (Verdict.OTHER,)) -> ReleaseRow:
        """Ask one release what it has not answered yet."""
        question = self._question
        old = self._found.get(version)
        lacks_original = old and question.original and not old.of_original and old.answer.verdict in check_original
        if not old or lacks_original:
            known = dict(self._known.get(version, {}))
            if old:
                known[question.case] = old.answer.outcome
            try:
                runner = self._releases.runner(version)
                self._found[version] = question.examine(runner, check_original, self._job.context.deadline.check, known)
            except ReproError as error:
                self._found[version] = question.unanswered(error.cause)
        return release_row(str(version), self._found[version])
