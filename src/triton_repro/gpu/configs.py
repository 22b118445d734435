"""Finds out which of an autotuner's configs fail on the GPU. Verdicts are by index into the autotuner's list."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.gpu.compare import Checked
from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import KernelCase, kernel_of, with_launch
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH
from triton_repro.oracle.variations.apply import with_config
from triton_repro.system.tasks import in_parallel

_FROM_BEST_TO_WORST = (Verdict.OK, Verdict.UNKNOWN, Verdict.SAME)


def verdicts_from_checks(suspect: Suspect, checked: Sequence[Checked]) -> dict[int, Verdict]:
    """Read the verdicts off the launches that the autotuner made itself. A config's worst launch counts."""
    same_autotuner = [
        each for each in checked if each.suspect.kernel == suspect.kernel and each.suspect.configs == suspect.configs
    ]
    verdicts = {}
    for index, config in enumerate(suspect.configs):
        if seen := [each.verdict for each in same_autotuner if each.suspect.config == config]:
            verdicts[index] = max(seen, key=_FROM_BEST_TO_WORST.index)
    return verdicts


def verdicts_by_launching(suspect: Suspect, failure: Failure, runner: GpuRunner) -> dict[int, Verdict]:
    """Launch each other config. A fault or a hang has ended the program before the autotuner tried them all."""
    if suspect.sighting is None:
        return {}
    wait = runner.short_wait(2) if failure.kind is Kind.HANG else None
    oracle = Oracle(runner, Goal(failure), replace(FINISH, short_wait_counts=True).using(wait=wait))

    def verdict(index: int) -> Verdict:
        if suspect.configs[index] == suspect.config:
            return Verdict.SAME
        case = _launch_under_config(suspect, index)
        return oracle.answer(case).verdict if case else Verdict.UNKNOWN

    return dict(enumerate(in_parallel(verdict, range(len(suspect.configs)), runner.processes)))


def _launch_under_config(suspect: Suspect, index: int) -> KernelCase | None:
    """Return the launch that the program would make with that config, or None if that is not known."""
    case = kernel_of(suspect.case)
    grids = suspect.sighting.grids if suspect.sighting else ()
    if index >= len(grids) or grids[index] is None:
        return None
    if "descriptor(" in str(case.arguments):  # a config's hook may reshape one, and is not ours to call
        return None
    values = {**suspect.configs[index], **(suspect.config_arguments[index] or {})}
    return with_launch(with_config(case, suspect.tuned, values), grid=grids[index])
