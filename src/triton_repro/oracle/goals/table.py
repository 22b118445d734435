"""Which goal looks for a failure, and which the settings ask for."""

from collections.abc import Mapping

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.identity import CRASH_KINDS
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.command import CommandFails, goal_of_test
from triton_repro.oracle.goals.condition import ConditionHolds, goal_of_condition
from triton_repro.oracle.goals.crash import Crash
from triton_repro.oracle.goals.resources import OutOfResources
from triton_repro.runners.context import Context

GOALS: Mapping[Kind, type[Goal]] = {
    **dict.fromkeys(CRASH_KINDS, Crash),
    Kind.FRONTEND: Crash,
    Kind.RESOURCES: OutOfResources,
    Kind.CONDITION: ConditionHolds,
    Kind.TEST: CommandFails,
    # Their runners report these, wherever they happen.
    Kind.HANG: Goal,
    Kind.DEVICE: Goal,
    Kind.MISMATCH: Goal,
}


def goal_of(failure: Failure) -> Goal:
    return GOALS[failure.kind](failure)


def goal_from_settings(context: Context) -> Goal | None:
    """Return the problem that --test or --when defines, or None if any failure is wanted. Raises ReproError."""
    settings = context.settings
    if settings.test is not None:
        return goal_of_test(settings.test, settings)
    if settings.when is not None:
        return goal_of_condition(settings.when, context)
    return None
