"""The user's own test fails. It is the escape for what no compile shows, such as a timing."""

import os
from dataclasses import dataclass, replace

from triton_repro.model.case import NO_TARGET, Case, CommandCase
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Settings
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner


@dataclass(frozen=True, eq=False)
class CommandFails(Goal):
    repeat: int = 1  # how many runs vote

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        outcomes = [runner.run(case, request) for _ in range(self.repeat)]
        return outcomes[0] if len(outcomes) == 1 else _majority(outcomes)


def goal_of_test(command: str, settings: Settings) -> CommandFails:
    if not command.strip() or settings.when is not None:
        raise ReproError("--test takes a shell command, and stands in place of --when. Give one of the two.")
    return CommandFails(Failure(Kind.TEST, "test", command), settings.repeat)


def case_of_test(command: str, settings: Settings) -> CommandCase:
    """Make the case that runs `command` in the working folder."""
    allow_writes = settings.target is not None and settings.allow_writes
    return CommandCase(command, os.getcwd(), settings.target or NO_TARGET, allow_writes=allow_writes)


def _majority(outcomes: list[Outcome]) -> Outcome:
    """Return the last outcome of the side that has more than half of the runs, with the count as its remark."""
    failed = [each for each in outcomes if each.failure]
    passed = [each for each in outcomes if each.passed]
    unclear = [each for each in outcomes if each.unknown]
    count = f"{len(failed)} of {len(outcomes)} runs failed"
    if unclear:
        count += f", and {len(unclear)} could not tell"
    for side in (failed, passed, unclear):
        if 2 * len(side) > len(outcomes):
            last = side[-1]
            return replace(last, remark=f"{count}; {last.remark}" if last.remark else count)
    return Outcome(unknown="there is no majority", remark=count)
