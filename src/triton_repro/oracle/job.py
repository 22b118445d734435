"""The work on one failure: its oracles, and the check that its script fails as its reader will run it."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from triton_repro import __version__
from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.oracle import Oracle, Purpose, tries_for
from triton_repro.runners.plain import run_without_torch
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.workspace import Workspace, render_script
from triton_repro.system.tasks import Task, retry

_STEADY_AFTER = 8


@dataclass
class Job:
    finding: Finding
    goal: Goal
    runner: Runner
    workspace: Workspace
    complete: bool = True  # a step that the budget or Ctrl-C cuts short clears this
    other_failures: dict[object, tuple[Case, Failure]] = field(default_factory=dict)  # that reducing met
    on_success: list[Callable[[], None]] = field(default_factory=list)  # for when a complete bundle is safe on disk
    replayed: Mapping[Case, Outcome] = field(default_factory=dict)  # with their types, when the problem was confirmed
    _finished: dict[object, dict[Case, Answer]] = field(default_factory=dict)

    @property
    def tries(self) -> int:
        return tries_for(self.finding.rate)

    def oracle(self, purpose: Purpose, patience: float | None = None, runner: Runner | None = None) -> Oracle:
        """Without `patience`, which scales the goal's own wait, a run gets the whole timeout."""
        wait = patience and self.goal.wait(self.finding.timeout, patience)
        runner = runner or self.runner
        # Controls and workarounds ask for the same whole compiles of the original, which are the dearest of all.
        known = self._finished.setdefault((runner, self.goal, self.tries), {}) if purpose is Purpose.FINISH else None
        return Oracle(runner, self.goal, purpose, self.tries, Request(wait), known)

    def turns_out_flaky(self, case: Case) -> bool:
        """Capture takes few samples, since the original is slow to compile. This takes more, and records the rate."""
        if self.finding.rate < 1 or (rate := self.oracle(Purpose.VARY).failure_rate(case, _STEADY_AFTER)) == 1:
            return False
        self.workspace.listener.say(f"It is flaky: about {rate:.0%} of compiles fail.")
        self.finding = replace(self.finding, rate=rate)
        return True

    def cut_short(self, cause: BaseException) -> None:
        """Call with the OutOfTime or KeyboardInterrupt that ended a step."""
        self.complete = False
        self.workspace.interrupted |= isinstance(cause, KeyboardInterrupt)

    def script(self, case: Case) -> str:
        """`repro.py`, as it ships."""
        rate, run = self.finding.rate, self.runner.describe(case, self.finding.triton.stored)
        fails = f"Fails {run.where}{f' about {rate:.0%} of the time' if rate < 1 else ''}; needs {run.needs}."
        heading = f"{fails}\n\n{self.goal.common_headline}\nWritten by triton-repro {__version__}."
        return render_script(case, heading, self.goal.ending(case))

    def verify(self, case: Case, seconds: float = 0.0, *, ships: bool = True) -> Failure | None:
        """The failure as a fresh process shows it, or None if that is not the original's.

        Plain Python shows that a script that `ships` fails with nothing of ours; a watched run, that it is the same
        failure. That run gets `seconds`, or else twice the timeout.
        """
        script, timeout = self.script(case), self.finding.timeout
        checks = [Task(self.goal.cross_check, case, self.complete)]
        if ships and not self.goal.lasts(timeout):
            checks.append(Task(self._fails_in_plain_python, script))
        is_steady = self.goal.is_quick and self.finding.rate == 1
        try:
            with (
                contextlib.nullcontext(self.workspace.witness(self.runner))
                if is_steady
                else self.runner.anew() as fresh
            ):
                oracle = Oracle(fresh, self.goal, Purpose.REPORT, self.tries, Request(seconds or 2 * timeout, script))
                answer = oracle.answer(case)
                failure = fresh.with_symbols(answer.outcome).failure if answer.verdict is Verdict.SAME else None
            return failure if failure and all(check.result() for check in checks) else None
        finally:
            for check in checks:
                check.cancel()

    def _fails_in_plain_python(self, script: str) -> bool:
        seconds = 120 + 10 * self.finding.timeout  # the clock on the wall allows for a busy machine
        attempt = functools.partial(run_without_torch, script, self.finding.toolchain, seconds)
        result = retry(attempt, lambda ended: ended is None or ended.returncode, self.tries)
        return bool(result and result.returncode and self.goal.shows_in(result))
