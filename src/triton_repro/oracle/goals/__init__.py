"""The kinds of problem, a file each. Importing a Goal is what makes it known."""

from triton_repro.oracle.goals import command, condition, crash, hang, memory, resources  # noqa: F401

# isort: split
from triton_repro.gpu import goal as _launch  # noqa: F401
from triton_repro.model.failure import Failure, Kind
from triton_repro.oracle.goal import AnyProblem, Goal, goal_types
from triton_repro.runners.workspace import Workspace


def goal_of(failure: Failure) -> Goal:
    """Raises ValueError for a kind that no goal knows."""
    if goal := next((goal for goal in goal_types() if goal.owns(failure)), None):
        return goal(failure)
    kinds = sorted({kind.value for goal in goal_types() for kind in goal.kinds})
    raise ValueError(f"failure.kind must be one of {', '.join(kinds)}")


def sought(workspace: Workspace, *ignored: Kind) -> Goal:
    """The problem that the settings define, or else any but those of the `ignored` kinds."""
    return next(filter(None, (goal.asked_for(workspace) for goal in goal_types())), None) or AnyProblem(*ignored)
