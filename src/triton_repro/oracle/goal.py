"""A Goal says how to look for one problem: in a run of ours, and in the script that ships."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure
from triton_repro.model.outcome import Outcome
from triton_repro.runners.runner import Request, Runner, StopPoint

ScriptRun = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class ScriptCheck:
    """How `repro.py` shows the problem."""

    # Whether a run of it in plain Python, which has failed, failed for this problem.
    shows_in: Callable[[ScriptRun], bool]
    # Lines for its end that exit non-zero while the problem is there. They can read `metadata`, and `asm`,
    # which has the output of each stage.
    ending: str = ""


@dataclass(frozen=True, eq=False)
class Goal:
    """The defaults suit a problem that ends the run with an error. model/kinds.py has its identity and its words."""

    failure: Failure

    @property
    def stop_after(self) -> StopPoint | None:
        """Return the point of a compile past which nothing can be this problem."""
        return None

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        """Run the case. The outcome has a failure if the case has this problem, or another."""
        return runner.run(case, request)

    def script_check(self, case: Case) -> ScriptCheck:
        """Say how the script of `case` shows the problem."""
        return ScriptCheck(lambda run: quotes_message(self.failure, run))


def quotes_message(failure: Failure, run: ScriptRun) -> bool:
    """Return whether the output has the words of the failure's message. The message itself was tidied."""
    words = re.findall(r"[A-Za-z_]{4,}", failure.message.rpartition(": ")[2])
    return all(word in run.stdout + run.stderr for word in words)
