"""A kernel that merely has a property is seldom of interest. One that has it here, and not with another Triton, is."""

from dataclasses import dataclass, replace

from triton_repro.model.case import Case
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.runners.runner import Request, Runner, StopPoint


@dataclass(frozen=True, eq=False)
class OnlyHere(Goal):
    """Tests the candidates of a reduction: they must have the property of `goal`, and lack it on `contrast`."""

    goal: Goal
    contrast: Runner | None

    @property
    def stop_after(self) -> StopPoint | None:
        return self.goal.stop_after

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        if self.contrast is None:
            return self.goal.observe(runner, case, request)
        request = replace(request, known_ir=None)  # the same IR here may be other IR there
        outcome = self.goal.observe(runner, case, request)
        if outcome.failure is None:
            return outcome
        if self.goal.observe(self.contrast, case, replace(request, types=False)).passed:
            return outcome
        return Outcome(unknown="the other Triton does not treat it as it does the original")
