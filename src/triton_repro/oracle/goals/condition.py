"""`--when`: a Python expression is true of the compiled kernel."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.lang.python.condition import STAGES, Expression
from triton_repro.model.case import Case
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import Pairs
from triton_repro.model.words import CONDITION_HOLDS
from triton_repro.oracle.goal import Goal, ScriptCheck, ScriptRun
from triton_repro.oracle.goals.condition_script import SHOWN, script_ending
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request, Runner, StopPoint
from triton_repro.system.cache import digest

_STAGES_OF = {
    "cuda": ("ttir", "glir", "ttgir", "llir", "ptx", "sass"),
    "hip": ("ttir", "glir", "ttgir", "llir", "amdgcn"),
}

Values = Mapping[str, object]


class Baseline:
    """The second Triton, whose values an expression reads as `base.NAME`."""

    def __init__(self, runner_for: Callable[[Case], Runner], names: Sequence[str]) -> None:
        self._runner_for = runner_for
        self._names = names
        self._values: dict[Case, Values | None] = {}

    def version(self, case: Case) -> str:
        return self._runner_for(case).triton.version

    def values(self, case: Case) -> Values | None:
        """Measure the case with this Triton, once. Return None if it does not compile there."""
        if case not in self._values:
            request = Request(measure=self._names, stop_after=_last_stage(self._names))
            outcome = self._runner_for(case).run(case, request)
            measures = outcome.facts.measures
            is_whole = outcome.passed and all(measures.get(name) is not None for name in self._names)
            self._values[case] = measures if is_whole else None
        return self._values[case]


@dataclass(frozen=True, eq=False)
class ConditionHolds(Goal):
    """Its failure's message is the expression, which is its author's code: only a run evaluates it."""

    baseline: Baseline | None = None

    @property
    def stop_after(self) -> StopPoint | None:
        return _last_stage(expression_of(self.failure).names)

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        request = replace(request, measure=expression_of(self.failure).names, stop_after=self.stop_after, known_ir=None)
        outcome = runner.run(case, request)
        return self.evaluate(case, outcome) if outcome.passed else outcome

    def evaluate(self, case: Case, outcome: Outcome) -> Outcome:
        """Give a passed outcome this failure, if the expression is true of its measures."""
        expression = expression_of(self.failure)
        values = outcome.facts.measures
        base = _base_values(self, case) or {}
        for name, refusal in outcome.facts.tool_refusals.items():
            if refusal and name in expression.names:
                reason = f"the disassembler of this Triton release cannot read the {name} for {case.target}"
                return replace(Outcome.no_answer(reason, refusal), facts=outcome.facts)
        try:
            if missing := [name for name in expression.names if values.get(name) is None]:
                raise ValueError(f"this compile has no {missing[0]}")
            holds = _without_base(self, case).evaluate(values)
            shown = [term for term in expression.terms() if base or not term.base_names]
            seen = ", ".join(f"{term} is {repr(term.evaluate(values, base))[:SHOWN]}" for term in shown)
        except Exception as error:  # the expression is the user's
            return replace(Outcome.no_answer("the condition cannot be evaluated", error), facts=outcome.facts)
        if not holds:
            return replace(outcome, remark=seen)
        particulars = (("values", seen), *_binding(self, case))
        failure = replace(self.failure, stage=outcome.facts.stage or "ttir", particulars=particulars)
        return replace(outcome, failure=failure)

    def script_check(self, case: Case) -> ScriptCheck:
        try:
            ending = script_ending(expression_of(self.failure), _without_base(self, case))
        except ValueError:
            ending = ""
        return ScriptCheck(_reached_the_ending, ending)


def goal_of_condition(text: str, context: Context) -> ConditionHolds:
    """Check the text of --when, and open the baseline that it reads."""
    target = context.settings.target
    try:
        expression = Expression(text)
        expression.check(_STAGES_OF.get(target.backend if target else "", STAGES))
    except ValueError as error:
        raise ReproError(f"--when {text[:200]!r}: {error}.\nFor example: --when 'registers > 64'") from None
    failure = Failure(Kind.CONDITION, "ttir", text.strip())
    if not expression.base_names:
        return ConditionHolds(failure)
    toolchain = context.tritons.baseline(is_needed=True)
    if toolchain is None:
        raise ReproError(f"--when reads base.{expression.base_names[0]}. Name that Triton with --baseline VERSION.")
    baseline = Baseline(lambda case: context.runners.get(case, toolchain, warm=True), expression.base_names)
    return ConditionHolds(failure, baseline)


def expression_of(failure: Failure) -> Expression:
    try:
        return _parsed(failure.message)
    except ValueError as error:
        raise ReproError(f"The bundle's condition is broken: {error}. Give one with --when.") from None


def with_baseline_of(goal: Goal, original: Case) -> Goal:
    """Return the goal with the baseline's values fixed to those of `original`, for every case.

    Otherwise a workaround could pass by making the baseline worse too.
    """
    if isinstance(goal, ConditionHolds):
        with contextlib.suppress(ValueError):
            return ConditionHolds(replace(goal.failure, message=str(_without_base(goal, original)), particulars=()))
    return goal


def portable(goal: Goal, case: Case) -> Goal:
    """Return the same goal for one case, with no runner in it, so that it can go to another machine."""
    if not isinstance(goal, ConditionHolds):
        return goal
    is_known = _base_values(goal, case) is not None
    return ConditionHolds(replace(goal.failure, particulars=_binding(goal, case) if is_known else ()))


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> Expression:
    return Expression(text)


def _base_values(goal: ConditionHolds, case: Case) -> Values | None:
    """Return the values that the expression reads from the baseline, or None if they cannot be had."""
    if not expression_of(goal.failure).base_names:
        return {}
    return goal.baseline.values(case) if goal.baseline else None


def _without_base(goal: ConditionHolds, case: Case) -> Expression:
    """Put the baseline's values into the expression. Raises ValueError if they are not known.

    A bundle has the result for its own case, and then needs no second Triton.
    """
    base = _base_values(goal, case)
    if base is not None:
        return expression_of(goal.failure).bound(base)
    recorded = dict(goal.failure.particulars)
    if recorded.get("case") == digest(case.to_json()) and "bound" in recorded:
        return Expression(recorded["bound"])
    if goal.baseline:
        raise ValueError("the baseline does not compile this kernel")
    raise ValueError("the baseline's values are known only for the kernel and the target that it was made with")


def _binding(goal: ConditionHolds, case: Case) -> Pairs:
    """Return what a stored failure needs so that `case` can be judged without the baseline."""
    if goal.baseline is None or not _base_values(goal, case):
        return tuple((name, value) for name, value in goal.failure.particulars if name != "values")
    return (
        ("baseline", goal.baseline.version(case)),
        ("bound", str(_without_base(goal, case))),
        ("case", digest(case.to_json())),
    )


def _last_stage(names: Sequence[str]) -> StopPoint | None:
    """Return the stage after which all these values are known, or None if they need the whole compile."""
    stages = ["llir" if name == "shared" else name for name in names]
    if not set(stages) <= set(STAGES) - {"sass"}:
        return None
    return StopPoint(max(stages, key=STAGES.index))


def _reached_the_ending(run: ScriptRun) -> bool:
    return run.stderr.rstrip().endswith(f"{CONDITION_HOLDS}.")
