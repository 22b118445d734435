"""A control is a variation under which the original compiles.

A reduced kernel must compile under it too. Otherwise it could be invalid in a way that the bug hides,
and would mislead a bisect. So would one that the releases nearby treat otherwise than the original.
"""

import contextlib
from collections.abc import Iterator

from packaging.version import Version

from triton_repro.model.case import Case, KernelCase, kernel_of
from triton_repro.model.failure import Verdict, is_same_by_address
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.oracle.oracle import Purpose
from triton_repro.oracle.variations.apply import varied
from triton_repro.reducer.driver import Driver
from triton_repro.system.tasks import in_parallel

_TARGETS = {"cuda": ("cuda:80", "cuda:90"), "hip": ("hip:gfx942", "cuda:90")}


def keep_legal(neighbours: Neighbours, driver: Driver) -> None:
    job, original = driver.job, driver.chain[0].case
    job.workspace.listener.working("Checking that the kernel is still legal")
    asked = _keep_alike(neighbours, driver)
    if passing := [version for version in asked if neighbours.outcome(version, original).passed]:
        driver.control = neighbours.variation(passing[0])
    elif job.finding.failure.stage != "frontend" and (control := _nearby_control(original, job)):

        def compiles(case: Case) -> bool:
            return job.oracle(Purpose.FINISH).answer(varied(kernel_of(case), control)).outcome.passed

        driver.control = control
        if not compiles(driver.case):
            driver.hold_to(compiles)
            _keep_alike(neighbours, driver)


def _keep_alike(neighbours: Neighbours, driver: Driver) -> list[Version]:
    """Holds the kernel to how the original fares on the releases nearby. Gives those on which the original ran."""
    job, original = driver.job, driver.chain[0].case

    def is_alike(version: Version, case: Case) -> bool:
        return _are_alike(neighbours.outcome(version, original), neighbours.outcome(version, case))

    def has_drifted(version: Version) -> bool:
        if is_alike(version, driver.case):
            return False
        wanted, seen = neighbours.outcome(version, original), neighbours.outcome(version, driver.case)
        if wanted.unknown or seen.unknown:
            return False
        judge = job.oracle(Purpose.ELSEWHERE, runner=neighbours.runner(version)).judge
        if job.finding.rate < 1:  # where it is flaky, only another failure tells something
            return wanted.passed and judge(seen).verdict is Verdict.OTHER
        verdict = judge(wanted).verdict
        return verdict in (Verdict.OK, Verdict.SAME) and judge(seen).verdict is not verdict

    def is_held(case: Case) -> bool:
        return all(in_parallel(lambda version: is_alike(version, case), held, job.runner.jobs))

    held: list[Version] = []
    while True:
        asked = list(_worth_asking(neighbours, driver))
        drifts = in_parallel(has_drifted, asked, job.runner.jobs)
        drifted = [version for version, drift in zip(asked, drifts, strict=True) if drift and version not in held]
        if not drifted:
            return asked
        held += drifted
        driver.hold_to(is_held)


def _worth_asking(neighbours: Neighbours, driver: Driver) -> Iterator[Version]:
    """The original is slow to compile. Where two releases of a side treat the reduced kernel alike, one will do."""
    job, sides = driver.job, neighbours.sides()
    versions = [version for side in sides for version in side]
    answers = in_parallel(lambda version: neighbours.outcome(version, driver.case), versions, job.runner.jobs)
    outcomes = dict(zip(versions, answers, strict=True))
    for side in sides:
        failures = [outcomes[version].failure for version in side]
        if all(outcomes[version].passed for version in side):
            yield from side[:1]
        elif all(failure and failure.family == job.finding.failure.family for failure in failures):
            yield from side[-1:]
        else:
            yield from side
    if sides[0] and (newest := outcomes[sides[0][-1]].failure) and newest.blames_kernel:
        yield from (
            version for version in _in_place_of_a_refusal(neighbours, driver.chain[0].case) if version not in versions
        )


def _in_place_of_a_refusal(neighbours: Neighbours, original: Case) -> Iterator[Version]:
    """Refusing both kernels does not tell them apart. The last release where the original fails can, and the next."""
    passing: list[Version] = []
    for version in reversed([version for version in neighbours.others() if version >= neighbours.sides()[0][0]]):
        outcome = neighbours.outcome(version, original)
        if outcome.failure and not outcome.failure.blames_kernel:
            yield version
            break
        passing += [version] * outcome.passed
    yield from passing[-1:]


def _are_alike(wanted: Outcome, seen: Outcome) -> bool:
    """On one release."""
    if wanted.failure and seen.failure:
        return is_same_by_address(wanted.failure, seen.failure)
    return wanted.passed and seen.passed


def _nearby_control(original: KernelCase, job: Job) -> Variation | None:
    """The first change of options or target under which the original compiles."""
    warps = (4, 8) if dict(original.options).get("num_warps", "4") != "4" else (8,)
    controls = [
        Variation(Place.LOOPS, "num_stages", 1),
        *(Variation(Place.OPTION, "num_warps", count) for count in warps),
        *(Variation(Place.TARGET, "target", name) for name in _TARGETS.get(original.target.backend, ())),
    ]
    cases = [(control, case) for control in controls if (case := varied(original, control)) != original]
    with contextlib.closing(job.oracle(Purpose.FINISH).in_order(cases, lambda pair: pair[1])) as answers:
        return next((control for (control, _), answer in answers if answer.verdict is Verdict.OK), None)
