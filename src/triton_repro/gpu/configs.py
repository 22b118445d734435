"""Which of an autotuner's configs fail on the GPU."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.gpu.diagnose import short_wait
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.search import Checked
from triton_repro.model.case import KernelCase, kernel_of, pairs, with_launch
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.identity import is_same_by_address
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import in_parallel


def as_checked(suspect: Suspect, checked: Sequence[Checked]) -> dict[int, Verdict]:
    """The autotuner launched each config itself. One that was wrong in any launch is wrong."""
    own = [each for each in checked if (each.suspect.kernel, each.suspect.configs) == (suspect.kernel, suspect.configs)]
    ranks = (Verdict.OK, Verdict.UNKNOWN, Verdict.SAME)
    seen = ([each.verdict for each in own if each.suspect.config == config] for config in suspect.configs)
    return {at: max(verdicts, key=ranks.index) for at, verdicts in enumerate(seen) if verdicts}


def as_launched(suspect: Suspect, failure: Failure, runner: GpuRunner) -> dict[int, Verdict]:
    """For a fault or a hang, which ended the program before the autotuner had tried them all."""
    request = Request(short_wait(runner.limits.timeout, 2) if failure.kind is Kind.HANG else None)

    def verdict(at: int) -> Verdict:
        if suspect.configs[at] == suspect.config:
            return Verdict.SAME
        if (case := _under_config(suspect, at)) is None or (outcome := runner.run(case, request)).unknown:
            return Verdict.UNKNOWN
        if outcome.failure is None:
            return Verdict.OK
        return Verdict.SAME if is_same_by_address(failure, outcome.failure) else Verdict.OTHER

    return (
        dict(enumerate(in_parallel(verdict, range(len(suspect.configs)), runner.processes))) if suspect.sighting else {}
    )


def _under_config(suspect: Suspect, at: int) -> KernelCase | None:
    """A config's hook may reshape a descriptor, and is not ours to call."""
    case, grids = kernel_of(suspect.case), suspect.sighting.grids if suspect.sighting else ()
    if at >= len(grids) or grids[at] is None or "descriptor(" in str(case.arguments):
        return None
    values, arguments = {**suspect.configs[at], **(suspect.config_arguments[at] or {})}, dict(case.arguments)
    options = {name: text for name, text in case.options if name not in suspect.tuned}
    for name, text in values.items():
        (arguments if name in arguments else options)[name] = text
    return with_launch(replace(case, arguments=pairs(arguments), options=pairs(options)), grid=grids[at])
