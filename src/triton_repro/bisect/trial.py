"""The unit of work, here or on a cluster's worker: get one compiler, and put some questions to it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Evidence
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.survey import Question
from triton_repro.runners.difference import PassOutput, pass_outputs
from triton_repro.system.cluster.workers import Workers
from triton_repro.toolchains.build_errors import BuildError
from triton_repro.toolchains.builds import Build, Commit, open_build
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.releases import Releases


@dataclass(frozen=True)
class Release:
    package: str
    version: str


@dataclass(frozen=True)
class Trial:
    compiler: Release | Commit
    python: str | None  # as the user gave it, since each machine has its own default
    questions: Sequence[Question]
    check_original: Sequence[Verdict] = (Verdict.OTHER,)
    trace: bool = False  # whether to keep what each pass makes of the first case


@dataclass(frozen=True)
class TrialResult:
    evidence: Sequence[Evidence]  # for each question
    probes: int = 0
    build: Build | None = None
    built_now: bool = False
    build_error: BuildError | None = None  # its log is on the machine that ran it
    passes: tuple[PassOutput, ...] = ()


def run_trials(
    trials: Sequence[Trial], workers: Workers, homes: Sequence[str | None] = ()
) -> Iterator[tuple[int, TrialResult]]:
    return workers.map(functools.partial(run_trial, listener=workers.listener), trials, homes)


def run_trial(trial: Trial, listener: Listener) -> TrialResult:
    python, compiler = find_interpreter(trial.python), trial.compiler
    if isinstance(compiler, Release):
        releases = Releases(python, compiler.package, listener.say)
        try:
            toolchain = releases.toolchain(compiler.version)
        except ReproError as error:
            return _unknown(trial, str(error))
        return _examine(trial, toolchain)
    with open_build(compiler, python, listener) as (build, built_now):
        if build.error:
            result = replace(_unknown(trial, build.error), build_error=BuildError.read(build.error, build.log))
        else:
            result = _examine(trial, Releases(python, announce=listener.say).toolchain_in(build.site))
    return replace(result, build=build, built_now=built_now)


def _examine(trial: Trial, toolchain: Toolchain) -> TrialResult:
    first = trial.questions[0]
    with first.runner_type(first.case, toolchain, first.limits) as runner:
        evidence = [question.examine(runner, trial.check_original) for question in trial.questions]
        traces = trial.trace and evidence[0].answer.verdict is not Verdict.UNKNOWN
        passes = pass_outputs(first.case, runner) if traces else ()
    return TrialResult(evidence, runner.probes, passes=passes)


def _unknown(trial: Trial, reason: str) -> TrialResult:
    return TrialResult([question.unanswered(reason) for question in trial.questions])
