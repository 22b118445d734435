"""Variations under which the user's own kernel compiles to the end, and fits the device."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from triton_repro.explain.conditions import Condition
from triton_repro.explain.configs import PATIENCE_WITH_THE_ORIGINAL, as_launched, under_other_configs
from triton_repro.explain.costs import losses
from triton_repro.model.case import KernelCase, Target
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Answer, Resources
from triton_repro.model.variation import Cost, Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import FINISH
from triton_repro.oracle.variations.apply import varied
from triton_repro.oracle.variations.knobs import Knob, as_workaround, knobs_of

_ENOUGH = 3
_CPU_SECONDS = 40.0
_CPU_SECONDS_WITH_ONE = 8.0  # once there is a workaround, another is not worth as much
_CPU_SECONDS_FOR_A_HANG = 24.0  # a try that does not help takes the whole wait


def find_workarounds(
    original: KernelCase, conditions: Sequence[Condition], configs: Mapping[int, Verdict], job: Job
) -> Iterator[WorkaroundRow]:
    """Yield a few changes that make the original compile, the cheapest first.

    A full compile is slow, so the conditions of the reduced kernel decide what is tried first.
    """
    finding = job.finding
    knobs = knobs_of(original, finding.failure, finding.triton, has_heuristics=bool(finding.suspect.derived))
    knobs = [knob for knob in knobs if knob.cost is not Cost.EVERYTHING]
    if job.min_hang_seconds:
        rounds = [_nearest_first(knobs)]
        seconds = _CPU_SECONDS_FOR_A_HANG
    else:
        rounds = _likeliest_first(knobs, conditions)
        seconds = _CPU_SECONDS
    for candidates in rounds:
        found = sorted(_try(candidates, original, job, seconds), key=lambda pair: pair[0].cost)
        for variation, resources in found:
            row = as_workaround(variation, resources.shared)
            row.losses = list(losses(varied(original, variation), resources))
            yield under_other_configs(row, original, variation, configs, job)
        if found:
            return


def resources_if_it_works(answer: Answer, target: Target) -> Resources | None:
    """Return what the kernel asks of the GPU, if it has compiled and fits."""
    resources = answer.outcome.facts.resources or Resources()
    return resources if answer.verdict is Verdict.OK and not resources.excess(target) else None


def _nearest_first(knobs: Sequence[Knob]) -> list[Variation]:
    """List the first value of every knob before the second of any, which is then often not needed."""
    turns = itertools.zip_longest(*(map(knob.at, knob.others) for knob in knobs))
    return [variation for turn in turns for variation in turn if variation]


def _likeliest_first(knobs: Sequence[Knob], conditions: Sequence[Condition]) -> list[list[Variation]]:
    """Sort the variations into rounds. A later round is tried only if none before it has helped."""
    cheap = []
    costly = []
    unlikely = []
    for variation in _nearest_first(knobs):
        if _left_reduced_failing(variation, conditions):
            unlikely.append(variation)
        elif variation.cost <= Cost.ROUNDING:
            cheap.append(variation)
        else:
            costly.append(variation)
    # What cures the reduced kernel may only take a larger step to cure the original.
    cures = {(tried.knob.place, tried.knob.name) for tried in conditions if tried.verdict is Verdict.OK}
    far = [knob.at(value) for knob in knobs for value in knob.farther]
    larger_steps = [each for each in far if (each.place, each.name) in cures and each.cost is Cost.SPEED]
    smaller_blocks = [each for each in far if each.cost is Cost.GRID]
    return [cheap, larger_steps, costly, unlikely + smaller_blocks]


def _try(
    candidates: Sequence[Variation], original: KernelCase, job: Job, seconds: float
) -> Iterator[tuple[Variation, Resources]]:
    """Yield the variations that work, at most one for each knob, with what each asks of the GPU."""
    cures: list[Variation] = []
    spent = 0.0

    def is_new(variation: Variation) -> bool:
        knob = (variation.place, variation.name)
        return not any(knob in ((cure.place, cure.name), (Place.KEYWORD, cure.sets)) for cure in cures)

    suspect = job.finding.suspect
    cases = (
        (variation, case)
        for variation in filter(is_new, candidates)
        if (case := as_launched(original, suspect, suspect.config or {}, variation))
    )
    oracle = job.oracle(FINISH, PATIENCE_WITH_THE_ORIGINAL)
    answers = oracle.in_order(cases, lambda pair: pair[1], job.context.deadline.check, seconds)
    with contextlib.closing(answers):
        for (variation, _), answer in answers:
            resources = resources_if_it_works(answer, original.target)
            if resources and is_new(variation):
                cures.append(variation)
                yield variation, resources
            spent += answer.outcome.facts.cpu_seconds
            if len(cures) == _ENOUGH or (cures and spent > _CPU_SECONDS_WITH_ONE):
                return


def _left_reduced_failing(variation: Variation, conditions: Sequence[Condition]) -> bool:
    """Return whether the same change was tried on the reduced kernel, and did not help."""

    def meaning(variation: Variation) -> Variation:
        is_decorator = variation.place is Place.DECORATOR  # the two kernels have other parameters
        return replace(variation, value=None) if is_decorator else variation.in_any_kernel

    alike = (tried for tried in conditions if meaning(tried.knob.at(tried.value)) == meaning(variation))
    return {tried.verdict for tried in alike} == {Verdict.SAME}
