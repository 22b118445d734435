"""Tries the expression of --when on each kernel that compiles."""

from dataclasses import dataclass

from triton_repro.model.case import Target
from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goals.condition import ConditionHolds, expression_of, goal_of_condition
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH
from triton_repro.runners.context import Context
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler, open_compiler
from triton_repro.scan.store import trimmed
from triton_repro.scan.wording import progress_bar
from triton_repro.system.cache import digest
from triton_repro.system.tasks import in_parallel


@dataclass(frozen=True)
class Condition:
    goal: ConditionHolds
    baseline: Compiler  # the Triton of `base.NAME`
    context: Context

    def outcomes_in(self, column: Column) -> dict[str, Outcome]:
        """Return an outcome for each compile that came to its end. It has a failure where the expression is true."""
        keys = [key for key, outcome in column.outcomes.items() if outcome.passed or outcome.facts.measures]
        activity = f"Trying the condition for {column.recording.target} with Triton {column.compiler.name}"
        answers = in_parallel(lambda key: self._outcome(column, key), keys, self.context.settings.jobs)
        outcomes = {}
        for key, outcome in zip(keys, answers, strict=True):
            outcomes[key] = outcome
            self.context.listener.working(activity, progress_bar(len(outcomes), len(keys)))
        return outcomes

    def _outcome(self, column: Column, key: str) -> Outcome:
        if gap := column.recording.compiles[key].gap:
            return Outcome(unknown=f"the condition was not tried, since the kernel has no copy: {gap}")
        store = column.compiler.store
        name = digest(key, self.goal.failure.message, self.baseline.store.folder.name, length=24)
        outcome = store.recall(name)
        if outcome is None:
            outcome = trimmed(self._evaluate(column, key))
            store.remember(name, outcome)
        return outcome

    def _evaluate(self, column: Column, key: str) -> Outcome:
        """Use what was measured already. Compile again only if the expression reads more, such as the IR."""
        case = column.recording.case_of(key)
        facts = column.outcomes[key].facts
        if set(expression_of(self.goal.failure).names) <= facts.measures.keys():
            return self.goal.evaluate(case, Outcome(facts=facts))
        runner = column.compiler.runner(column.recording.target, self.context)
        answer = Oracle(runner, self.goal, FINISH).answer(case)
        if answer.verdict is Verdict.OTHER:
            column.compiler.store.remember(key, trimmed(runner.with_symbols(answer.outcome)))  # it is not good
            return Outcome(unknown="the condition was not tried, since the kernel's copy does not compile")
        return answer.outcome


def open_condition(first: Compiler, target: Target, context: Context) -> Condition | None:
    """Check --when, and open the Triton that it compares with. Return None if there is no --when."""
    if context.settings.when is None:
        return None
    goal = goal_of_condition(context.settings.when, context)
    named = context.tritons.baseline()
    return Condition(goal, open_compiler(named, target, context) if named else first, context)
