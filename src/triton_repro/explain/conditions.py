"""What the reduced kernel's problem needs, and what it does not care about."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.manifest import ConditionRow, Tried
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import VARY
from triton_repro.oracle.variations.apply import varied
from triton_repro.oracle.variations.knobs import Knob, knobs_of

EXPLAINING_PATIENCE = 2.0  # most changes leave a hang a hang; one that helps is seen soon, or is of little use

_CPU_SECONDS = 15.0
_LONGEST_WAIT = 8.0


@dataclass(frozen=True)
class Condition:
    """One variation of the reduced kernel. The verdict OK means that it got past the point of failure."""

    knob: Knob
    value: Any
    case: KernelCase
    verdict: Verdict
    failure: Failure | None


def try_conditions(case: KernelCase, job: Job) -> Iterator[Condition]:
    """Vary one thing at a time, and yield how each compile ends."""
    wait = min(job.wait(EXPLAINING_PATIENCE), _LONGEST_WAIT)
    oracle = Oracle(job.runner, job.goal, VARY.using(tries=job.tries, wait=wait))
    variants = (
        (knob, value, varied(case, knob.at(value)))
        for knob in knobs_of(case, job.finding.failure, job.finding.triton)
        for value in knob.others
    )
    for variant, answer in oracle.in_order(variants, lambda each: each[2], job.context.deadline.check, _CPU_SECONDS):
        yield Condition(*variant, answer.verdict, answer.outcome.failure)


def condition_rows(conditions: Sequence[Condition]) -> Iterator[ConditionRow]:
    """Yield a row for each knob, with the values that were tried."""
    for knob, group in itertools.groupby(conditions, lambda condition: condition.knob):
        tried = [Tried(value=condition.value, outcome=condition.verdict) for condition in group]
        matters = _matters({each.outcome for each in tried})
        yield ConditionRow(name=knob.name, where=knob.place.value, value=knob.value, tried=tried, matters=matters)


def _matters(verdicts: set[Verdict]) -> bool | None:
    """Return whether a knob can avoid the problem, or None if its verdicts do not tell."""
    if Verdict.OK in verdicts:
        return True
    return False if verdicts == {Verdict.SAME} else None
