"""The user's own test fails. It is the escape for what no compile shows, such as a timing."""

from __future__ import annotations

import os
from dataclasses import replace

from triton_repro.model.case import NO_TARGET, Case, CommandCase
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.workspace import Workspace


class CommandFails(Goal):
    kinds = (Kind.TEST,)
    headline = "The test fails"
    success = "the test passes"
    takes_a_vote = True

    def __init__(self, failure: Failure, repeat: int = 1) -> None:
        super().__init__(failure)
        self._repeat = repeat

    @classmethod
    def asked_for(cls, workspace: Workspace) -> Goal | None:
        if (command := workspace.settings.test) is None:
            return None
        if not command.strip() or workspace.settings.when is not None:
            raise ReproError("--test takes a shell command, and stands in place of --when. Give one of the two.")
        return cls(Failure(Kind.TEST, "test", command), workspace.settings.repeat)

    def own_case(self, workspace: Workspace) -> Case:
        target = workspace.settings.target
        allow_writes = target is not None and workspace.settings.allow_writes
        return CommandCase(self.failure.message, os.getcwd(), target or NO_TARGET, allow_writes=allow_writes)

    def probe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        outcomes = [runner.run(case, request) for _ in range(self._repeat)]
        if len(outcomes) == 1:
            return outcomes[0]
        failed, passed = [each for each in outcomes if each.failure], [each for each in outcomes if each.passed]
        unclear = [each for each in outcomes if each.unknown]
        split = f"{len(failed)} of {len(outcomes)} runs failed" + f", and {len(unclear)} could not tell" * bool(unclear)
        majority = next((side for side in (failed, passed, unclear) if 2 * len(side) > len(outcomes)), None)
        outcome = majority[-1] if majority else Outcome(unknown="there is no majority")
        return replace(outcome, remark="; ".join(filter(None, [split, outcome.remark])))

    def compare(self, seen: Failure) -> Verdict:
        return Verdict.SAME

    def is_same(self, seen: Failure) -> bool:
        return True
