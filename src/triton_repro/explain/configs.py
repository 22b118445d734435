"""The other configs of the autotuner that launched the kernel. One crash ends a whole tuning, so they all matter."""

from collections.abc import Iterator, Mapping

import msgspec

from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.variation import REPEAT, Place, Variation
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import FINISH
from triton_repro.oracle.variations.apply import varied, with_config
from triton_repro.runners.runner import Runner

Config = Mapping[str, str]

PATIENCE_WITH_THE_ORIGINAL = 3  # more than for the reduced kernel, which compiles sooner

_CPU_SECONDS = 20.0
_FAILED = (Verdict.SAME, Verdict.OTHER)


def try_configs(original: KernelCase, job: Job) -> Iterator[tuple[int, Verdict]]:
    """Yield the index and the verdict of each config. A long list is not tried to its end."""
    suspect = job.finding.suspect
    for index, config in enumerate(suspect.configs):
        if config == suspect.config:
            yield index, Verdict.SAME
    yield from _compile_configs(original, _other_configs(suspect), REPEAT, job)


def under_other_configs(
    row: WorkaroundRow,
    original: KernelCase,
    variation: Variation,
    before: Mapping[int, Verdict],
    job: Job,
    runner: Runner | None = None,
) -> WorkaroundRow:
    """Add to a workaround the configs that still fail with it, and the number that were not checked.

    `before` has the configs' verdicts without it. A change to a config's own value is made only in those that fail.
    """
    suspect = job.finding.suspect
    others = _other_configs(suspect)
    affected = others
    unchecked = 0
    if _is_tuned(variation, suspect):
        affected = {index: config for index, config in others.items() if before.get(index) in _FAILED}
        unchecked = _count_unknown(others, before)
    after = dict(_compile_configs(original, affected, variation, job, runner))
    remove = [dict(others[index]) for index, verdict in after.items() if verdict in _FAILED]
    return msgspec.structs.replace(row, remove=remove, unchecked=unchecked + _count_unknown(affected, after))


def unchecked_under_other_configs(row: WorkaroundRow, job: Job) -> WorkaroundRow:
    """Add to a workaround that none of the autotuner's other configs has been compiled with it."""
    return msgspec.structs.replace(row, unchecked=len(_other_configs(job.finding.suspect)))


def as_launched(original: KernelCase, suspect: Suspect, config: Config, variation: Variation) -> KernelCase | None:
    """Return the compile that the program would make with this config and this change.

    Return None if that depends on the kernel's heuristics, which only the program can run.
    """
    failing = suspect.config or {}
    derived: Config | None = {}
    if suspect.derived:
        if _may_concern_heuristics(variation, suspect):
            if not _is_tuned(variation, suspect):
                return None
            config = {**config, variation.name: repr(variation.value)}
        if config != failing:
            known = zip(suspect.configs, suspect.config_arguments, strict=False)
            derived = next((values for other, values in known if other == config), None)
    if derived is None:
        return None
    case = original if config == failing else with_config(original, failing, {**config, **derived})
    return case if variation == REPEAT else varied(case, variation)


def _may_concern_heuristics(variation: Variation, suspect: Suspect) -> bool:
    """Return whether the variation changes an argument that a heuristic sets, or may read."""
    if variation.place is not Place.ARGUMENT:
        return variation.place is Place.DTYPE
    read = suspect.read_by_heuristics
    return read is None or variation.name in (*read, *suspect.derived)


def _other_configs(suspect: Suspect) -> dict[int, Config]:
    return {index: config for index, config in enumerate(suspect.configs) if suspect.config not in (None, config)}


def _compile_configs(
    original: KernelCase, configs: Mapping[int, Config], variation: Variation, job: Job, runner: Runner | None = None
) -> Iterator[tuple[int, Verdict]]:
    suspect = job.finding.suspect
    launched = ((index, as_launched(original, suspect, config, variation)) for index, config in configs.items())
    cases = ((index, case) for index, case in launched if case)
    oracle = job.oracle(FINISH, PATIENCE_WITH_THE_ORIGINAL, runner)
    for (index, _), answer in oracle.in_order(cases, lambda pair: pair[1], job.context.deadline.check, _CPU_SECONDS):
        yield index, answer.verdict


def _count_unknown(configs: Mapping[int, Config], verdicts: Mapping[int, Verdict]) -> int:
    return sum(verdicts.get(index, Verdict.UNKNOWN) is Verdict.UNKNOWN for index in configs)


def _is_tuned(variation: Variation, suspect: Suspect) -> bool:
    """Return whether the variation changes a value that the config sets."""
    is_passed = variation.place in (Place.OPTION, Place.ARGUMENT) and variation.name not in suspect.derived
    return is_passed and variation.name in (suspect.config or ())
