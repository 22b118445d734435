"""A control is a variation under which the original compiles.

A reduced kernel must compile under it too. Otherwise it could be invalid in a way that the bug hides,
and would mislead a bisect. So would one that the releases nearby treat otherwise than the original.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from packaging.version import Version

from triton_repro.model.case import Case, KernelCase, kernel_of
from triton_repro.model.failure import Verdict
from triton_repro.model.identity import is_same_by_address
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours, OutcomesByRelease
from triton_repro.oracle.policy import ELSEWHERE, FINISH
from triton_repro.oracle.variations.apply import varied
from triton_repro.reducer.search import Search
from triton_repro.system.tasks import in_parallel

_TARGETS = {"cuda": ("cuda:80", "cuda:90"), "hip": ("hip:gfx942", "cuda:90")}


@dataclass(frozen=True)
class Controls:
    control: Variation | None = None  # under which both the original and the reduced kernel compile
    nearby: OutcomesByRelease = field(default_factory=dict)


def require_controls_pass(search: Search) -> Controls:
    """Send the search back until its best kernel fares as the original does, nearby and under a control."""
    job = search.job
    original = search.cases[0]
    neighbours = Neighbours(job)
    job.context.listener.working("Checking that the kernel is still legal")
    asked = _keep_alike(neighbours, search)
    if passing := [version for version in asked if neighbours.outcome(version, original).passed]:
        return Controls(neighbours.variation(passing[0]), neighbours.settled())
    control = _nearby_control(kernel_of(original), job) if job.finding.failure.stage != "frontend" else None
    if control:

        def compiles(case: Case) -> bool:
            return job.oracle(FINISH).answer(varied(kernel_of(case), control)).outcome.passed

        if not compiles(search.case):
            search.require(compiles)
            _keep_alike(neighbours, search)
    return Controls(control, neighbours.settled())


def _keep_alike(neighbours: Neighbours, search: Search) -> list[Version]:
    """Hold the kernel to how the original fares on the releases nearby. Return those on which the original ran."""
    job = search.job
    original = search.cases[0]
    held: list[Version] = []

    def has_drifted(version: Version) -> bool:
        return _has_drifted(neighbours, version, original, search.case, job)

    def is_held(case: Case) -> bool:
        def is_alike(version: Version) -> bool:
            return _are_alike(neighbours.outcome(version, original), neighbours.outcome(version, case))

        return all(in_parallel(is_alike, held, job.runner.jobs))

    while True:
        asked = list(_worth_asking(neighbours, search))
        drifts = in_parallel(has_drifted, asked, job.runner.jobs)
        drifted = [version for version, drift in zip(asked, drifts, strict=True) if drift and version not in held]
        if not drifted:
            return asked
        held += drifted
        search.require(is_held)


def _has_drifted(neighbours: Neighbours, version: Version, original: Case, case: Case, job: Job) -> bool:
    """Return whether that release would give another verdict on `case` than on the original."""
    wanted = neighbours.outcome(version, original)
    seen = neighbours.outcome(version, case)
    if _are_alike(wanted, seen) or wanted.unknown or seen.unknown:
        return False
    judge = job.oracle(ELSEWHERE, runner=neighbours.runner(version)).judge
    if job.finding.rate < 1:  # where it is flaky, only another failure tells something
        return wanted.passed and judge(seen).verdict is Verdict.OTHER
    if job.finding.failure.is_a_clear_error and wanted.failure and wanted.failure.is_fatal:
        return seen.passed  # the error message has replaced that crash, and must not look like a regression
    verdict = judge(wanted).verdict
    return verdict in (Verdict.OK, Verdict.SAME) and judge(seen).verdict is not verdict


def _worth_asking(neighbours: Neighbours, search: Search) -> Iterator[Version]:
    """Choose the releases on which to compile the original, which is slow."""
    job = search.job
    newer, older = neighbours.sides()
    versions = [*newer, *older]
    answers = in_parallel(lambda version: neighbours.outcome(version, search.case), versions, job.runner.jobs)
    outcomes = dict(zip(versions, answers, strict=True))

    def fails_alike(version: Version) -> bool:
        failure = outcomes[version].failure
        return failure is not None and failure.family == job.finding.failure.family

    # Where all releases of a side treat the reduced kernel alike, one will do.
    for side in (newer, older):
        if all(outcomes[version].passed for version in side):
            yield from side[:1]
        elif all(map(fails_alike, side)):
            yield from side[-1:]
        else:
            yield from side
    newest_failure = outcomes[newer[-1]].failure if newer else None
    if newest_failure and newest_failure.blames_kernel:
        stand_ins = _in_place_of_a_refusal(neighbours, search.cases[0], newer[0])
        yield from (version for version in stand_ins if version not in versions)


def _in_place_of_a_refusal(neighbours: Neighbours, original: Case, oldest: Version) -> Iterator[Version]:
    """Yield the last release where the original fails, and the next where it compiles.

    A release that refuses both kernels does not tell them apart, and these can.
    """
    passing: list[Version] = []
    for version in reversed([version for version in neighbours.others() if version >= oldest]):
        outcome = neighbours.outcome(version, original)
        if outcome.failure and not outcome.failure.blames_kernel:
            yield version
            break
        if outcome.passed:
            passing.append(version)
    yield from passing[-1:]


def _are_alike(wanted: Outcome, seen: Outcome) -> bool:
    """Compare two outcomes of one release."""
    if wanted.failure and seen.failure:
        return is_same_by_address(wanted.failure, seen.failure)
    return wanted.passed and seen.passed


def _nearby_control(original: KernelCase, job: Job) -> Variation | None:
    """Find the first change of options or target under which the original compiles."""
    warps = (4, 8) if dict(original.options).get("num_warps", "4") != "4" else (8,)
    controls = [
        Variation(Place.LOOPS, "num_stages", 1),
        *(Variation(Place.OPTION, "num_warps", count) for count in warps),
        *(Variation(Place.TARGET, "target", name) for name in _TARGETS.get(original.target.backend, ())),
    ]
    cases = [(control, case) for control in controls if (case := varied(original, control)) != original]
    with contextlib.closing(job.oracle(FINISH).in_order(cases, lambda pair: pair[1])) as answers:
        return next((control for (control, _), answer in answers if answer.verdict is Verdict.OK), None)
