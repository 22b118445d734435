"""Variations under which the user's own kernel compiles to the end, and fits the device."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from triton_repro.explain.conditions import Condition
from triton_repro.explain.costs import losses
from triton_repro.model.case import KernelCase, pairs
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Resources
from triton_repro.model.variation import REPEAT, Cost, Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import FINISH
from triton_repro.oracle.variations.apply import varied
from triton_repro.oracle.variations.knobs import as_workaround, knobs_of
from triton_repro.runners.runner import Runner
from triton_repro.system.tasks import in_parallel
from triton_repro.toolchains.assemblers import VARIABLES, Assembler, assemblers
from triton_repro.toolchains.vocabulary import vocabulary_of

Config = Mapping[str, str]


_PATIENCE = 3  # more than for a condition, since these compile the original
_ENOUGH = 3
_MOST_ASSEMBLERS = 4  # each needs a process of its own
_CPU_SECONDS = 40.0
_CPU_SECONDS_WITH_ONE = 8.0  # once there is a workaround, another is not worth as much
_LASTING_CPU_SECONDS = 24.0  # where a try that does not help takes the whole wait
_CONFIGS_CPU_SECONDS = 20.0


def find_workarounds(
    original: KernelCase, conditions: Sequence[Condition], configs: Mapping[int, Verdict], job: Job
) -> Iterator[WorkaroundRow]:
    """A full compile is dear, so the conditions of the reduced kernel decide what is worth one."""
    knobs = knobs_of(
        original, job.finding.failure, job.finding.triton, has_heuristics=bool(job.finding.suspect.derived)
    )
    knobs = [knob for knob in knobs if knob.cost is not Cost.EVERYTHING]
    # Every knob gets its first value tried before any gets its second, which is then often not needed.
    turns = itertools.zip_longest(*([*map(knob.at, knob.others)] for knob in knobs))
    near = [variation for turn in turns for variation in turn if variation]
    far = [knob.at(value) for knob in knobs for value in knob.farther]
    likely = [variation for variation in near if not _left_reduced_failing(variation, conditions)]
    # What cures the reduced kernel may only take a larger step to cure the original.
    cures = {(tried.knob.place, tried.knob.name) for tried in conditions if tried.verdict is Verdict.OK}
    rounds = [
        [variation for variation in likely if variation.cost <= Cost.ROUNDING],
        [variation for variation in far if (variation.place, variation.name) in cures and variation.cost is Cost.SPEED],
        [variation for variation in likely if variation.cost > Cost.ROUNDING],
        [variation for variation in near if variation not in likely] + [each for each in far if each.cost is Cost.GRID],
    ]
    lasts = job.min_hang_seconds
    for candidates in [near] if lasts else rounds:
        if found := list(_try(candidates, original, job, _LASTING_CPU_SECONDS if lasts else _CPU_SECONDS)):
            for variation, resources in sorted(found, key=lambda pair: pair[0].cost):
                row = as_workaround(variation, resources.shared)
                row.losses = list(losses(varied(original, variation), resources))
                yield _under_other_configs(row, original, variation, configs, job)
            return


def _try(
    candidates: Sequence[Variation], original: KernelCase, job: Job, seconds: float
) -> Iterator[tuple[Variation, Resources]]:
    """Those that work, each with what it asks of the GPU."""
    solved: list[Variation] = []
    spent = 0.0

    def is_open(variation: Variation) -> bool:
        return not any(
            (variation.place, variation.name) in ((cure.place, cure.name), (Place.KEYWORD, cure.sets))
            for cure in solved
        )

    oracle, suspect = job.oracle(FINISH, _PATIENCE), job.finding.suspect
    cases = (
        (variation, case)
        for variation in filter(is_open, candidates)
        if (case := as_launched(original, suspect, suspect.config or {}, variation))
    )
    answers = oracle.in_order(cases, lambda pair: pair[1], job.context.deadline.check, seconds)
    with contextlib.closing(answers):
        for (variation, _), answer in answers:
            resources = answer.outcome.facts.resources or Resources()
            if answer.verdict is Verdict.OK and is_open(variation) and not resources.excess(original.target):
                solved.append(variation)
                yield variation, resources
            spent += answer.outcome.facts.cpu_seconds
            if len(solved) == _ENOUGH or (solved and spent > _CPU_SECONDS_WITH_ONE):
                return


def _left_reduced_failing(variation: Variation, conditions: Sequence[Condition]) -> bool:
    def meaning(variation: Variation) -> Variation:
        is_decorator = variation.place is Place.DECORATOR  # the two kernels have other parameters
        return replace(variation, value=None) if is_decorator else variation.in_any_kernel

    alike = (tried for tried in conditions if meaning(tried.knob.at(tried.value)) == meaning(variation))
    return {tried.verdict for tried in alike} == {Verdict.SAME}


def find_assembler(original: KernelCase, job: Job, *, thorough: bool) -> tuple[WorkaroundRow, Assembler] | None:
    """Another ptxas of this machine under which it compiles, with the variable by which this Triton takes it."""
    finding, toolchain = job.finding, job.finding.toolchain
    if original.target.backend != "cuda" or finding.failure.stage not in ("ptx", "cubin"):
        return None

    def runner_with(assembler: Assembler, *variables: str) -> Runner:
        programs = pairs({**dict(toolchain.programs), **dict.fromkeys(variables, assembler.path)})
        return job.context.runners.like(job.runner, replace(toolchain, programs=programs))

    def compiled(runner: Runner) -> Resources | None:
        with contextlib.suppress(BrokenToolchain):
            oracle = job.oracle(FINISH, _PATIENCE, runner)
            answer = oracle.answer(original, job.context.deadline.check)
            resources = answer.outcome.facts.resources or Resources()
            return resources if answer.verdict is Verdict.OK and not resources.excess(original.target) else None
        return None

    variables = VARIABLES if "ptxas_blackwell" in vocabulary_of(finding.triton.folder).words else VARIABLES[:1]
    others = job.context.tritons.ask_once(assemblers, toolchain, finding.triton)[: _MOST_ASSEMBLERS if thorough else 1]
    results = in_parallel(lambda assembler: compiled(runner_with(assembler, *variables)), others, job.runner.jobs)
    for assembler, resources in zip(others, results, strict=True):
        if not resources:
            continue
        # Which of them it reads for this target shows in the compile.
        for variable in variables:
            if len(variables) == 1 or compiled(runner_with(assembler, variable)):
                change, lost = {variable: str(assembler)}, list(losses(original, resources))
                row = WorkaroundRow(change, "program", None, None, resources.shared, lost, source=assembler.source)
                return _under_other_configs(row, original, REPEAT, {}, job, runner_with(assembler, variable)), assembler
    return None


def try_configs(original: KernelCase, job: Job) -> Iterator[tuple[int, Verdict]]:
    """By index. One crash ends a whole tuning, so the user needs them all. A long list is not tried to its end."""
    suspect = job.finding.suspect
    yield from ((index, Verdict.SAME) for index, config in enumerate(suspect.configs) if config == suspect.config)
    yield from _compile_configs(original, _other_configs(suspect), REPEAT, job)


def _other_configs(suspect: Suspect) -> dict[int, Config]:
    return {index: config for index, config in enumerate(suspect.configs) if suspect.config not in (None, config)}


def _compile_configs(
    original: KernelCase, configs: Mapping[int, Config], variation: Variation, job: Job, runner: Runner | None = None
) -> Iterator[tuple[int, Verdict]]:
    launched = ((at, as_launched(original, job.finding.suspect, configs[at], variation)) for at in configs)
    cases = ((index, case) for index, case in launched if case)
    oracle, tick = job.oracle(FINISH, _PATIENCE, runner), job.context.deadline.check
    for (index, _), answer in oracle.in_order(cases, lambda pair: pair[1], tick, _CONFIGS_CPU_SECONDS):
        yield index, answer.verdict


def _under_other_configs(
    row: WorkaroundRow,
    original: KernelCase,
    variation: Variation,
    before: Mapping[int, Verdict],
    job: Job,
    runner: Runner | None = None,
) -> WorkaroundRow:
    """The autotuner compiles them all. A change to a config is made only in those that fail."""
    suspect = job.finding.suspect
    others = _other_configs(suspect)
    affected, unchecked = others, 0
    if _is_tuned(variation, suspect):
        affected = {index: others[index] for index in others if before.get(index) in (Verdict.SAME, Verdict.OTHER)}
        unchecked = sum(before.get(index, Verdict.UNKNOWN) is Verdict.UNKNOWN for index in others)
    after = dict(_compile_configs(original, affected, variation, job, runner))
    remove = [dict(others[index]) for index, verdict in after.items() if verdict in (Verdict.SAME, Verdict.OTHER)]
    unchecked += sum(after.get(index, Verdict.UNKNOWN) is Verdict.UNKNOWN for index in affected)
    return msgspec.structs.replace(row, remove=remove, unchecked=unchecked)


def _is_tuned(variation: Variation, suspect: Suspect) -> bool:
    is_passed = variation.place in (Place.OPTION, Place.ARGUMENT) and variation.name not in suspect.derived
    return is_passed and variation.name in (suspect.config or ())


def as_launched(original: KernelCase, suspect: Suspect, config: Config, variation: Variation) -> KernelCase | None:
    """The compile that the program would make with that config and that change; None where its heuristics decide."""
    failing, name = suspect.config or {}, variation.name
    derived: Config | None = {}
    if suspect.derived:
        if variation.place is Place.ARGUMENT and _is_tuned(variation, suspect):
            config = {**config, name: repr(variation.value)}
        elif variation.place in (Place.ARGUMENT, Place.DTYPE):
            return None
        if config != failing:
            known = zip(suspect.configs, suspect.config_arguments, strict=False)
            derived = next((values for other, values in known if other == config), None)
    if derived is None:
        return None
    case = original if config == failing else with_config(original, failing, {**config, **derived})
    return case if variation == REPEAT else varied(case, variation)


def with_config(case: KernelCase, old: Config, new: Config) -> KernelCase:
    arguments = {name: new.get(name, text) for name, text in case.arguments}
    options = {name: text for name, text in case.options if name not in old}
    options.update({name: text for name, text in new.items() if name not in arguments})
    return replace(case, arguments=pairs(arguments), options=pairs(options))
