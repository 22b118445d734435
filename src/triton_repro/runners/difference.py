"""The first pass whose output differs between two compilers."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from triton_repro.model.bisect import Difference
from triton_repro.model.case import Case
from triton_repro.runners.runner import Runner

_DIFF_LINES = 200
_COMPARED_LINES = 5_000  # from the first that differs; difflib is quadratic at worst


@dataclass(frozen=True)
class PassOutput:
    stage: str
    name: str | None  # None for what the front end, or a step outside MLIR, made
    text: str | None  # None for the pass that failed


def pass_outputs(case: Case, runner: Runner) -> tuple[PassOutput, ...]:
    """Return what each step made, up to the one that fails. Empty if the trace is not whole."""
    traced = runner.trace(case)
    if traced.outcome.unknown or any(snapshot.text is None for snapshot in traced.inputs):
        return ()
    dumps = traced.dumps()
    if not dumps:
        return (PassOutput("frontend", None, None),) if traced.outcome.failure else ()
    outputs = [PassOutput("frontend", None, dumps[0].text)]
    for dump, after in itertools.pairwise(dumps):
        outputs.append(PassOutput(dump.stage, dump.pass_name, after.text if dump.changed else outputs[-1].text))
    if dumps[-1].failed:
        outputs.append(PassOutput(dumps[-1].stage, dumps[-1].pass_name, None))
    return tuple(outputs)


def first_difference(
    parent: Sequence[PassOutput], commit: Sequence[PassOutput], *, names: tuple[str, str] = ("parent", "commit")
) -> Difference | None:
    """Find the first pass whose output differs. One that only one compiler runs is compared with its own input."""
    if not parent or not commit:
        return None
    before = list(parent)
    after = list(commit)
    shared = ""  # the last IR that both made
    while before and after:
        old = before[0]
        new = after[0]
        if old.text is not None and old.text == new.text:
            shared = old.text
            del before[0], after[0]
        elif _steps_until(old, after) == 0:
            return Difference(new.stage, new.name, _diff(old.text, new.text, names))
        elif old.text == shared:
            del before[0]
        elif new.text == shared:
            del after[0]
        elif (_steps_until(new, before), new.text is None) < (_steps_until(old, after), old.text is None):
            return Difference(old.stage, old.name, _diff(old.text, shared, names))
        else:
            return Difference(new.stage, new.name, _diff(shared, new.text, names))
    return _failure_at_the_end(before, after, shared, names)


def _failure_at_the_end(
    before: Sequence[PassOutput], after: Sequence[PassOutput], shared: str, names: tuple[str, str]
) -> Difference | None:
    """Look for a failure among the steps that one compiler has left. The last stage's binary is not compared."""
    left = before or after
    if not left or left[-1].text is not None:
        return None
    diff = _diff(None, shared, names) if before else _diff(shared, None, names)
    return Difference(left[-1].stage, left[-1].name, diff)


def _steps_until(step: PassOutput, outputs: Sequence[PassOutput]) -> float:
    """Count the steps until the other compiler runs the same pass."""
    found = (index for index, other in enumerate(outputs) if (other.stage, other.name) == (step.stage, step.name))
    return next(found, math.inf)


def _diff(old: str | None, new: str | None, names: tuple[str, str]) -> str:
    """Write a short unified diff. None stands for a pass that failed."""
    if old is None or new is None:
        return f"--- {names[0]}\n+++ {names[1]}\n-{_ending(old)}\n+{_ending(new)}\n"
    old_lines = old.splitlines()
    new_lines = new.splitlines()
    pairs = zip(old_lines, new_lines, strict=False)
    alike = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    end = alike + _COMPARED_LINES
    lines = list(difflib.unified_diff(old_lines[:end], new_lines[:end], *names, lineterm=""))
    if len(lines) > _DIFF_LINES:
        lines[_DIFF_LINES:] = ["... (the rest is left out)"]
    return "\n".join(lines) + "\n"


def _ending(output: str | None) -> str:
    return "(it fails)" if output is None else "(it does not fail)"
