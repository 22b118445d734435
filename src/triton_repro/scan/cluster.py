"""Sends a scan's compiles to a cluster, in batches."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener, usable_cores
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.runner import Limits
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.probe import compile_and_measure
from triton_repro.system.cluster.workers import Workers
from triton_repro.system.tasks import in_parallel
from triton_repro.toolchains.choose import choose_toolchain
from triton_repro.toolchains.releases import Releases

_BATCH_SIZE = 64  # enough to pay for warming a worker's servers, and little to lose with the worker
_BATCHES_AHEAD = 4  # for each worker; only their cases are in memory


@dataclass(frozen=True)
class Batch:
    release: str
    python: str | None
    limits: Limits
    cases: Sequence[Case]


@dataclass(frozen=True)
class Cluster:
    workers: Workers
    python: str | None  # the interpreter of --python

    def compile(
        self, keys: Sequence[str], case_of: Callable[[str], Case], compiler: Compiler
    ) -> Iterator[tuple[str, Outcome]]:
        """Yield each key with its outcome, as the batches come back."""
        count = self.workers.count()
        size = min(_BATCH_SIZE, math.ceil(len(keys) / count))
        parts = (keys[start : start + size] for start in range(0, len(keys), size))
        run = functools.partial(run_batch, self.workers.listener)
        while wave := list(itertools.islice(parts, _BATCHES_AHEAD * count)):
            batches = [
                Batch(compiler.triton.version, self.python, compiler.limits, list(map(case_of, part))) for part in wave
            ]
            for index, outcomes in self.workers.map(run, batches):
                yield from zip(wave[index], outcomes, strict=True)


def is_a_release(toolchain: Toolchain) -> bool:
    """Return whether this is a release from our cache. A cluster's workers can get no other Triton."""
    if not toolchain.folders:
        return False
    folder = toolchain.folders[0]
    releases = Releases(toolchain.python)
    versions = [version for version in releases.cached() if folder.name == f"triton=={version}"]
    return any(releases.toolchain(version).folders[0] == folder for version in versions)


def run_batch(listener: Listener, batch: Batch) -> list[Outcome]:
    """Compile a batch on a worker. If the worker cannot, the rest of its outcomes are unknown."""
    outcomes = []
    jobs = min(usable_cores(), len(batch.cases))
    try:
        toolchain = choose_toolchain(batch.python, batch.release)
        with CompileRunner(batch.cases[0], toolchain, batch.limits, jobs) as runner:
            for outcome in in_parallel(lambda case: compile_and_measure(case, runner), batch.cases, jobs):
                outcomes.append(outcome)
                listener.working("Compiling")
    except ReproError as error:
        outcomes += [Outcome(unknown=f"on a worker: {error.cause}") for _ in batch.cases[len(outcomes) :]]
    return outcomes
