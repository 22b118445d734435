"""Gets a Result for each of a recording's compiles: from the cache, the program, warm servers or a cluster."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.own_failure import agrees
from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.finding import OriginalFailure
from triton_repro.model.kinds import is_same
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.settings import Listener, usable_cores
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.resources import passed_limit
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.runner import PLAIN, Limits, Request, Runner
from triton_repro.scan.compilers import Compiler, Result, compile_case
from triton_repro.scan.recording import Recording
from triton_repro.system.cache import digest
from triton_repro.system.cluster.workers import Workers
from triton_repro.system.tasks import in_parallel
from triton_repro.toolchains.choose import choose_toolchain
from triton_repro.toolchains.releases import Releases

_BAR_WIDTH = 20
_BATCH = 64  # enough to pay for warming a worker's servers, and little to lose with it
_BATCHES_AHEAD = 4  # for each worker


class Compiling:
    def __init__(self, context: Context, cluster: Workers | None = None) -> None:
        self._context, self._cluster = context, cluster
        self.fresh: set[tuple[str, str]] = set()  # what was compiled in this scan: the Triton's name, and the key

    def runner(self, recording: Recording, compiler: Compiler) -> Runner:
        return self._context.runners.get(simple_case(recording.target), compiler.toolchain, warm=True)

    def results(self, recording: Recording, compiler: Compiler, is_own: bool) -> dict[str, Result]:
        """`is_own`: the program ran with this Triton, so what it compiled itself counts."""
        found: dict[str, Result] = {}
        own = {key: _in_the_program(recording, key) for key in recording.made if is_own}
        self.fresh.update((compiler.name, key) for key in own if recording.made[key])
        for key, each in recording.compiles.items():
            if each.gap:
                found[key] = own.get(key) or Result(unknown=f"it cannot be carried over from the program: {each.gap}")
            elif known := compiler.recall(key) or (own[key] if key in own and own[key].measures else None):
                found[key] = known
        missing = [key for key in recording.compiles if key not in found]
        activity = f"Compiling for {recording.target} with Triton {compiler.name}"
        if missing:
            self._context.listener.working(activity, _bar(len(found), len(recording.compiles)))
        for key, result in self._compile(missing, recording, compiler) if missing else ():
            found[key] = result
            self.fresh.add((compiler.name, key))
            self._context.listener.working(activity, _bar(len(found), len(recording.compiles)))
        for key, result in own.items():  # a copy's failure says more, but only the program's is sure to be true
            if result.unknown is None and not _agree(result, found[key], recording.report(key).output):
                found[key] = result
        return {key: found[key] for key in recording.compiles}

    def conditions(
        self, goal: Goal, results: dict[str, Result], recording: Recording, compiler: Compiler, baseline: str
    ) -> dict[str, Result]:
        """Whether `goal` holds of each kernel that compiles. `baseline` stands for the Triton that it compares with."""

        def judge(key: str) -> Result:
            if gap := recording.compiles[key].gap:
                return Result(unknown=f"the condition was not tried, since the kernel has no copy: {gap}")
            if known := compiler.recall(name := digest(key, goal.failure.message, baseline, length=24)):
                return known
            runner = _Measured(results[key], functools.partial(self.runner, recording, compiler))
            outcome = goal.observe(runner, _case(recording, key), PLAIN)
            if outcome.failure and not is_same(goal.failure, outcome.failure):
                outcome = Outcome(unknown="the condition was not tried, since the kernel's copy does not compile")
            return compiler.remember(name, Result.of(outcome))

        keys, found = [key for key, result in results.items() if result.measures], {}
        for key, result in zip(keys, in_parallel(judge, keys, self._context.settings.jobs), strict=True):
            found[key] = result
            activity = f"Trying the condition for {recording.target} with Triton {compiler.name}"
            self._context.listener.working(activity, _bar(len(found), len(keys)))
        return found

    def stays_here(self, compiler: Compiler) -> bool:
        """A cluster's workers can get only releases."""
        return self._cluster is None or not _is_a_release(compiler.toolchain)

    def _compile(self, keys: list[str], recording: Recording, compiler: Compiler) -> Iterator[tuple[str, Result]]:
        settings = self._context.settings
        if self._cluster is None or self.stays_here(compiler):
            runner = self.runner(recording, compiler)

            def compile_and_keep(key: str) -> Result:
                return compiler.remember(key, compile_case(_case(recording, key), runner))

            # Many wait in line for the servers, so that one slow compile leaves no core idle.
            yield from zip(keys, in_parallel(compile_and_keep, keys, 4 * settings.jobs), strict=True)
            return
        count = self._cluster.count()
        size = min(_BATCH, -(-len(keys) // count))
        parts = (keys[start : start + size] for start in range(0, len(keys), size))
        while wave := list(itertools.islice(parts, _BATCHES_AHEAD * count)):
            cases = ([_case(recording, key) for key in part] for part in wave)
            batches = [Batch(compiler.triton.version, settings.python, compiler.limits, part) for part in cases]
            for index, results in self._cluster.map(functools.partial(run_batch, self._cluster.listener), batches):
                for key, result in zip(wave[index], results, strict=True):
                    yield key, compiler.remember(key, result)


@dataclass(frozen=True)
class Batch:
    """The unit of work on a cluster."""

    release: str
    python: str | None
    limits: Limits
    cases: Sequence[Case]


def run_batch(listener: Listener, batch: Batch) -> list[Result]:
    def compile_one(case: Case) -> Result:
        return compile_case(case, runner)

    results, jobs = [], min(usable_cores(), len(batch.cases))
    try:
        toolchain = choose_toolchain(batch.python, batch.release)
        with CompileRunner(batch.cases[0], toolchain, batch.limits, jobs) as runner:
            for result in in_parallel(compile_one, batch.cases, jobs):
                results.append(result)
                listener.working("Compiling")
    except ReproError as error:
        results += [Result(unknown=f"on a worker: {error.cause}")] * (len(batch.cases) - len(results))
    return results


class _Measured(CompileRunner):
    """Answers from what was measured already, where that will do."""

    def __init__(self, result: Result, real: Callable[[], Runner]) -> None:
        self._result, self._real = result, real

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        if set(request.measure) <= self._result.measures.keys():
            return Outcome(facts=Facts(stage=self._result.stage, measures=self._result.measures))
        return self._real().run(case, request)


def _is_a_release(toolchain: Toolchain) -> bool:
    releases, folder = Releases(toolchain.python), next(iter(toolchain.folders), None)
    named = [version for version in releases.cached() if folder and folder.name == f"triton=={version}"]
    return any(releases.toolchain(version).folders[0] == folder for version in named)


def _case(recording: Recording, key: str) -> Case:
    suspect = recording.suspect(key)
    assert suspect is not None
    return suspect.case


def _in_the_program(recording: Recording, key: str) -> Result:
    outcome = diagnose(recording.report(key))
    failure = outcome.failure
    if outcome.passed:
        failure = passed_limit(simple_case(recording.target_of(key)), outcome)
    elif failure and "PassManager::run failed" in failure.message:  # Triton has hidden a signal
        failure = replace(failure, generic=True)
    return Result.of(replace(outcome, failure=failure and replace(failure, line=None)))


def _agree(own: Result, copy: Result, output: str) -> bool:
    if own.failure is None or copy.failure is None:
        return own.passed and copy.passed
    is_as_far = bool(own.measures) == bool(copy.measures)
    return is_as_far and agrees(OriginalFailure(own.failure.loaded, output), copy.failure.loaded)


def _bar(done: int, total: int) -> str:
    return f"[{'#' * (_BAR_WIDTH * done // total):-<{_BAR_WIDTH}}] {done:,} of {total:,}"
