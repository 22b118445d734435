"""Variations under which the user's own kernel compiles to the end, and fits the device.

Launch options, keywords and switches come first. Then come no specialisation and another precision. Block sizes and
dtypes are the last resort, unless a dtype is the cause. For a kernel that does not fit, stages, warps and tiles come
first.
"""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.explain.conditions import Condition
from triton_repro.explain.configs import PATIENCE_WITH_THE_ORIGINAL, as_launched
from triton_repro.explain.costs import losses
from triton_repro.model.case import KernelCase, Target
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Answer, Resources
from triton_repro.model.variation import Cost, Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import FINISH, VARY
from triton_repro.oracle.variations.apply import integer_accumulators, varied
from triton_repro.oracle.variations.knobs import Knob, as_workaround, knobs_of

_ENOUGH = 3
# For each round of tries:
_CPU_SECONDS = 40.0
_CPU_SECONDS_AT_FIRST = 24.0  # the reduction waits for these
_CPU_SECONDS_WITH_ONE = 8.0  # once there is a workaround, another is not worth as much

_DTYPES = (Place.DTYPE, Place.CAST)


@dataclass(frozen=True)
class Cure:
    variation: Variation
    row: WorkaroundRow  # it says nothing yet of an autotuner's other configs


class WorkaroundSearch:
    """Tries changes on the original kernel in rounds, the nearest first."""

    def __init__(self, original: KernelCase, job: Job) -> None:
        finding = job.finding
        self._original = original
        self._job = job
        knobs = knobs_of(original, finding.failure, finding.triton, has_heuristics=bool(finding.suspect.derived))
        tuned = finding.suspect.config or ()
        knobs = [replace(knob, is_tile=knob.is_tile or knob.name in tuned) for knob in knobs]
        self._rounds = _rounds([knob for knob in knobs if knob.cost is not Cost.EVERYTHING], job)

    def nearest(self) -> Cure | None:
        """Return the first of the mildest changes that works."""
        return self._first_of(self._rounds[:1])

    def drastic(self) -> Cure | None:
        """Return the first of the other changes that works."""
        return self._first_of(self._rounds[1:])

    def further(self, known: Sequence[Variation], conditions: Sequence[Condition]) -> Iterator[Cure]:
        """Yield a few more that are no more drastic than the `known` one, and a dtype if that is the cause.

        A whole compile is slow, so what did not help the reduced kernel is tried last, if at all.
        """
        if self._job.min_hang_seconds:  # each try that does not help takes the whole wait
            return
        found = list(known)
        changes = list(itertools.chain(*self._rounds))
        unlikely = [each for each in changes if _left_reduced_failing(each, conditions)]
        for candidates in self._rounds:
            yield from self._few([each for each in candidates if each not in unlikely], found)
            if any(each in candidates for each in found):
                break
        if not found:
            yield from self._few(unlikely, found)
        causes = _dtypes_that_matter(conditions)
        dtypes = [each for each in changes if each.place in _DTYPES and each.name in causes]
        if not any(each.place in _DTYPES for each in found) and (cure := self._first_of([dtypes])):
            yield cure

    def _first_of(self, rounds: Iterable[Sequence[Variation]]) -> Cure | None:
        for candidates in rounds:
            with contextlib.closing(self._cures(candidates, _CPU_SECONDS_AT_FIRST)) as cures:
                if cure := next(cures, None):
                    return cure
        return None

    def _few(self, candidates: Sequence[Variation], found: list[Variation]) -> Iterator[Cure]:
        """Yield the changes that work, at most one for each knob, and add them to `found`."""

        def is_new(variation: Variation) -> bool:
            knob = (variation.place, variation.name)
            return not any(knob in ((cure.place, cure.name), (Place.KEYWORD, cure.sets)) for cure in found)

        seconds = _CPU_SECONDS_WITH_ONE if found else _CPU_SECONDS
        with contextlib.closing(self._cures(filter(is_new, candidates), seconds)) as cures:
            for cure in cures:
                if is_new(cure.variation):  # it may have started before its knob had a cure
                    found.append(cure.variation)
                    yield cure
                if len(found) >= _ENOUGH:
                    return

    def _cures(self, candidates: Iterable[Variation], seconds: float) -> Generator[Cure, None, None]:
        """Yield each change that works, in order, until so much CPU time is spent."""
        job = self._job
        suspect = job.finding.suspect
        tick = job.context.deadline.check
        cases = (
            (variation, case)
            for variation in candidates
            if (case := as_launched(self._original, suspect, suspect.config or {}, variation))
        )
        whole = job.oracle(FINISH, PATIENCE_WITH_THE_ORIGINAL)
        # A crash ends its compile early. A kernel that does not fit would go on through ptxas.
        screens = job.kind.is_a_property and job.goal.stop_after is not None
        oracle = job.oracle(VARY) if screens else whole
        with contextlib.closing(oracle.in_order(cases, lambda pair: pair[1], tick, seconds)) as answers:
            for (variation, case), answer in answers:
                if screens and answer.verdict is Verdict.OK:
                    answer = whole.answer(case, tick)
                if resources := resources_if_it_works(answer, case.target):
                    row = as_workaround(variation, resources.shared)
                    row.losses = list(losses(varied(self._original, variation), resources))
                    row.accumulator = "float32" if integer_accumulators(self._original, variation) else None
                    yield Cure(variation, row)


def resources_if_it_works(answer: Answer, target: Target) -> Resources | None:
    """Return what the kernel asks of the GPU, if it has compiled and fits."""
    resources = answer.outcome.facts.resources or Resources()
    return resources if answer.verdict is Verdict.OK and not resources.excess(target) else None


def _rounds(knobs: Sequence[Knob], job: Job) -> list[list[Variation]]:
    """Sort the changes into rounds. A later round is more drastic, and is tried only if none before it has helped."""
    if job.min_hang_seconds:
        return [_in_turns(knobs)]
    harmless = [knob for knob in knobs if knob.cost <= Cost.ROUNDING]
    sizes = [knob for knob in knobs if knob.cost is Cost.GRID]
    tiles = [knob for knob in sizes if knob.is_tile] or sizes
    near = sorted((knob.at(value) for knob in harmless for value in knob.others), key=_how_drastic)
    far = [knob.at(value) for knob in harmless for value in knob.farther]
    dtypes = _in_turns([knob for knob in knobs if knob.cost is Cost.DATA])
    other_sizes = _in_turns([knob for knob in sizes if knob not in tiles])
    if job.finding.failure.kind is not Kind.RESOURCES:
        return [near, far, _in_turns(tiles), dtypes, other_sizes]
    # Stages, warps and tiles decide what a kernel needs. Other changes make it fit by giving up its tensor cores.
    deciding = _stages_and_warps(near)
    others = [each for each in near if each not in deciding]
    return [deciding + _in_turns(tiles), far + others, dtypes, other_sizes]


def _stages_and_warps(variations: Sequence[Variation]) -> list[Variation]:
    stages = [each for each in variations if _is_a_stage_count(each)]
    warps = [each for each in variations if each.name == "num_warps"]
    return stages + warps


def _in_turns(knobs: Sequence[Knob]) -> list[Variation]:
    """List the first value of every knob before the second of any, which is then often not needed."""
    turns = itertools.zip_longest(*(map(knob.at, [*knob.others, *knob.farther]) for knob in knobs))
    return [variation for turn in turns for variation in turn if variation]


def _how_drastic(variation: Variation) -> tuple[Cost, bool, bool]:
    """Return a sort key. A variable acts on every kernel of the program, and one stage turns pipelining off."""
    is_one_stage = _is_a_stage_count(variation) and variation.value == 1
    return variation.cost, variation.place is Place.ENVIRONMENT, is_one_stage


def _is_a_stage_count(variation: Variation) -> bool:
    return variation.in_any_kernel.name == "num_stages"


def _dtypes_that_matter(conditions: Sequence[Condition]) -> set[str]:
    """Return the dtypes in whose place every other one cures the reduced kernel."""
    tried = [each for each in conditions if each.knob.place in _DTYPES]
    cured = {each.knob.name for each in tried if each.verdict is Verdict.OK}
    return cured - {each.knob.name for each in tried if each.verdict is Verdict.SAME}


def _left_reduced_failing(variation: Variation, conditions: Sequence[Condition]) -> bool:
    """Return whether the same change was tried on the reduced kernel, and did not help."""

    def meaning(variation: Variation) -> Variation:
        is_decorator = variation.place is Place.DECORATOR  # the two kernels have other parameters
        return replace(variation, value=None) if is_decorator else variation.in_any_kernel

    alike = (tried for tried in conditions if meaning(tried.knob.at(tried.value)) == meaning(variation))
    return {tried.verdict for tried in alike} == {Verdict.SAME}
