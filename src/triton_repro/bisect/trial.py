"""The unit of work, here or on a cluster's worker: get one Triton, and put some questions to it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Evidence
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.survey import Question
from triton_repro.runners.difference import PassOutput, pass_outputs
from triton_repro.system.cluster.workers import Workers
from triton_repro.toolchains.build_errors import BuildError
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.sources import TritonRef


@dataclass(frozen=True)
class Trial:
    triton: TritonRef
    questions: Sequence[Question]
    check_original: Sequence[Verdict] = (Verdict.OTHER,)  # the verdicts after which the original kernel runs too
    trace: bool = False  # whether to keep what each pass makes of the first case


@dataclass(frozen=True)
class TrialResult:
    evidence: Sequence[Evidence]  # for each question
    probes: int = 0
    build: Build | None = None
    new_build: Build | None = None  # the same, if it was compiled for this trial
    build_error: BuildError | None = None  # its log is on the machine that ran it
    passes: tuple[PassOutput, ...] = ()
    was_fetched: bool = False  # whether its Triton was downloaded for it


@dataclass(frozen=True)
class Machines:
    """Where trials run."""

    workers: Workers
    listener: Listener  # the user's
    python: str | None = None  # as the user gave it, since each machine has its own default

    def run(self, trials: Sequence[Trial], homes: Sequence[str | None] = ()) -> Iterator[tuple[int, TrialResult]]:
        """Yield each trial's index and result, in any order. `homes` has the worker that should run each."""
        run_one = functools.partial(run_trial, python=self.python, listener=self.workers.listener)
        return self.workers.map(run_one, trials, homes)


def run_trial(trial: Trial, python: str | None, listener: Listener) -> TrialResult:
    """Get the trial's Triton and ask it. One that cannot be fetched or built leaves the questions unanswered."""
    with trial.triton.open(find_interpreter(python), listener) as opened:
        if opened.toolchain:
            result = _examine(trial, opened.toolchain)
        else:
            result = TrialResult([question.unanswered(opened.reason) for question in trial.questions])
        result = replace(result, was_fetched=opened.fetched_now)
        return replace(result, build=opened.build, new_build=opened.new_build, build_error=opened.build_error)


def _examine(trial: Trial, toolchain: Toolchain) -> TrialResult:
    first = trial.questions[0]
    with first.runner_type(first.case, toolchain, first.limits) as runner:
        evidence = [question.examine(runner, trial.check_original) for question in trial.questions]
        can_be_traced = evidence[0].answer.verdict is not Verdict.UNKNOWN
        passes = pass_outputs(first.case, runner) if trial.trace and can_be_traced else ()
    return TrialResult(evidence, runner.probes, passes=passes)
