"""Says what a scan has reached: the kernels of each test, and the kernels that no test came to."""

import collections
from collections.abc import Sequence

from triton_repro.scan.events import NO_TEST
from triton_repro.scan.recording import Progress, Recording
from triton_repro.scan.summary import COMMAND, Coverage, TrimmedTuner


def coverage_of(recordings: Sequence[Recording]) -> Coverage:
    """Add up the runs for all targets and Tritons."""
    kernels: dict[str, set[str]] = collections.defaultdict(set)
    for recording in recordings:
        for test, progress in recording.tests.items():
            if progress is not Progress.COLLECTED:
                kernels.setdefault(test, set())
        for test, names in recording.kernels_by_test().items():
            kernels[COMMAND if test == NO_TEST else test] |= names
    return Coverage({test: sorted(names) for test, names in kernels.items()}, _never_compiled(recordings))


def _never_compiled(recordings: Sequence[Recording]) -> list[str]:
    """Return their names. One that several modules have comes with its module."""
    definitions = [each for recording in recordings for each in recording.definitions]
    defined = {(each.module, each.kernel) for each in definitions}
    compiled = {(each.module, each.kernel) for each in definitions if each.is_compiled}
    asked_for = {each.full_kernel_name for recording in recordings for each in recording.compiles.values()}
    namesakes = collections.Counter(kernel for _, kernel in defined)
    left = [name for name in defined - compiled if name not in asked_for]
    return sorted(f"{module}.{kernel}" if namesakes[kernel] > 1 else kernel for module, kernel in left)


def trimmed_tuners(recordings: Sequence[Recording]) -> list[TrimmedTuner]:
    """Return the autotuners that have more configs than --max-configs."""
    most: dict[tuple[str | None, str], int] = collections.defaultdict(int)
    for recording in recordings:
        for name, configs in recording.trimmed.items():
            most[name] = max(most[name], configs)
    return [TrimmedTuner(kernel, module, configs) for (module, kernel), configs in most.items()]
