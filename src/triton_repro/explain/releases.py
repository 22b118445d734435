"""Is it fixed already? Asks as few of the cached releases as can say so; `repro versions` asks them all."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from packaging.version import Version

from triton_repro.explain.conditions import EXPLAINING_PATIENCE
from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Evidence, Outcome
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.oracle.survey import Question, release_row
from triton_repro.toolchains.releases import Releases

_FEW = 3  # with no more others than these in the cache, all are asked


def search(current: Version, others: Sequence[Version], compiles: Callable[[Version], bool]) -> Version | None:
    """The release that fixed it: it and the newest compile, and the one before it does not."""
    newer = sorted(version for version in others if version > current)
    if not newer or not compiles(newer[-1]):
        return None
    bad, good = -1, len(newer) - 1
    while good - bad > 1:
        middle = 0 if bad < 0 else (bad + good) // 2  # most crashes are gone in the very next release
        bad, good = (bad, middle) if compiles(newer[middle]) else (middle, good)
    return newer[good]


def fetch_newest(job: Job) -> None:
    try:
        releases = Releases.of(job.finding.toolchain, job.finding.triton, job.workspace.listener.say)
        for newest in releases.offered()[-1:]:
            releases.toolchain(newest)
    except ReproError as error:  # not worth losing the reduction for
        job.workspace.listener.say(f"The newest release was not tried. {error}")


def try_releases(
    case: Case, original: Case | None, found: dict[Version, Evidence], job: Job, neighbours: Neighbours, private: bool
) -> None:
    """Fills `found` as the answers come, so that an interrupt loses none. May raise OutOfTime."""
    finding, workspace, current, others = job.finding, job.workspace, neighbours.current, neighbours.others()
    if not current or not others:
        return
    wait, unreduced = job.goal.wait(finding.timeout, EXPLAINING_PATIENCE), None if original == case else original
    question = Question(
        case,
        job.goal,
        job.runner.limits,
        finding.rate,
        unreduced,
        original != case,
        wait=wait,
        original_is_private=private,
    )
    if str(current) == finding.triton.version:
        here = question.recalled(Outcome(finding.failure))
        found[current] = replace(here, of_original=here.answer if unreduced else None)

    def row(version: Version, check_original: Container[Verdict] = (Verdict.OTHER,)) -> ReleaseRow:
        old = found.get(version)
        if not old or (old.answer.verdict in check_original and unreduced and not old.of_original):
            known = {**neighbours.known(version), **({case: old.answer.outcome} if old else {})}
            try:
                runner = neighbours.runner(version)
                found[version] = question.examine(runner, check_original, workspace.check_the_clock, known)
            except ReproError as error:
                found[version] = question.unanswered(error.cause)
        return release_row(str(version), found[version])

    def original_compiles(version: Version) -> bool:
        return row(version, (Verdict.OK, Verdict.OTHER)).original is Verdict.OK

    for version in others:
        if case in neighbours.known(version):
            row(version)
    # A release that turns the kernel down says nothing of the bug.
    while others and others[-1] > current and row(others[-1]).refused:
        others.pop()
    fixed = search(current, others, lambda version: row(version).outcome is Verdict.OK)
    if fixed and unreduced and not original_compiles(fixed):  # it may meet a second bug there
        search(fixed, others, original_compiles)
    if job.goal.is_quick:
        for version in others if len(others) <= _FEW else others[-1:]:
            row(version)
    # Only the original can show a regression.
    if (before := max((version for version in found if version < current), default=None)) and unreduced:
        original_compiles(before)
