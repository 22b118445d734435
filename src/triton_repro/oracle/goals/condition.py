"""`--when`: a Python expression is true of the compiled kernel."""

from __future__ import annotations

import contextlib
import functools
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_repro.lang.python.condition import STAGES, Expression
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.outcome import Outcome
from triton_repro.model.toolchain import Toolchain
from triton_repro.model.variation import Pairs
from triton_repro.oracle.goal import Conclusion, Goal
from triton_repro.oracle.goals.contrast import ContrastGoal
from triton_repro.runners.runner import PLAIN, Request, Runner, StopPoint
from triton_repro.runners.scripts.spelling import functions_in
from triton_repro.runners.workspace import Workspace
from triton_repro.system.cache import digest

_STAGES_OF = {
    "cuda": ("ttir", "glir", "ttgir", "llir", "ptx", "sass"),
    "hip": ("ttir", "glir", "ttgir", "llir", "amdgcn"),
}
_READ_IN_SCRIPT = {
    "shared": 'metadata["shared"]',
    "seconds": "sum(os.times()[:4]) - started",
    **{name: f"read_{name}(asm)" for name in ("registers", "spills", "sass")},
}
_EMPTY_KERNEL = "import triton\n\n\n@triton.jit\ndef empty():\n    pass\n"
_HOLDS = "The condition holds"
_SHOWN = 60

Values = Mapping[str, object]


class ConditionHolds(ContrastGoal):
    """Its failure's message is the expression, which is its author's code: only a run evaluates it."""

    kinds = (Kind.CONDITION,)
    headline = _HOLDS
    success = "the condition does not hold"
    verbs = ("does not meet the condition", "meets the condition")

    def __init__(self, failure: Failure, workspace: Workspace | None = None, baseline: Toolchain | None = None) -> None:
        super().__init__(failure)
        self._workspace, self._baseline = workspace, baseline
        self._base_values: dict[Case, Values | str] = {}  # or why there are none

    @classmethod
    def asked_for(cls, workspace: Workspace) -> Goal | None:
        if (text := workspace.settings.when) is None:
            return None
        try:
            expression, target = Expression(text), workspace.settings.target
            expression.check(_STAGES_OF.get(target.backend if target else "", STAGES))
        except ValueError as error:
            raise ReproError(f"--when {text[:200]!r}: {error}.\nFor example: --when 'registers > 64'") from None
        baseline = workspace.baseline(is_needed=True) if expression.base_names else None
        if expression.base_names and baseline is None:
            raise ReproError(f"--when reads base.{expression.base_names[0]}. Name that Triton with --baseline VERSION.")
        return cls(Failure(Kind.CONDITION, "ttir", text.strip()), workspace, baseline)

    def prepare(self, finding: Finding, runner: Runner, workspace: Workspace) -> Finding:
        case, recorded = finding.case, dict(self.failure.particulars).get("baseline")
        self._workspace, self._runner = workspace, runner
        self._baseline = workspace.baseline(recorded, is_needed=bool(self._expression.base_names))
        if self._baseline:
            self.contrast = workspace.runner(case, self._baseline, warm=True)
        if not self._expression.base_names and not (self.contrast and self.keeps_the_contrast(case, PLAIN)):
            if self.contrast:
                workspace.listener.say(
                    "The condition holds with the baseline too, or the kernel does not compile there."
                )
            self.contrast = self.find_contrast(case, runner, workspace)
        if isinstance(case, KernelCase):
            empty = replace(case, source=_EMPTY_KERNEL, kernel="empty", arguments=())
            if self.try_candidate(runner, empty, PLAIN).failure:
                caveat = (
                    "The condition holds for an empty kernel too, so the reduced kernel may have lost the point. "
                    "Say also what it must keep, or compare with a --baseline."
                )
                return replace(finding, suspect=replace(finding.suspect, caveats=[*finding.suspect.caveats, caveat]))
        return finding

    def anchored_at(self, original: Case) -> Goal:
        with contextlib.suppress(ValueError):
            return ConditionHolds(replace(self.failure, message=str(self._bound(original)), particulars=()))
        return self

    def portable(self, case: Case) -> Goal:
        base = self._base(case)
        return ConditionHolds(
            replace(self.failure, particulars=() if isinstance(base, str) else self._binding(case, base))
        )

    @property
    def stop_after(self) -> StopPoint | None:
        return _last_stage(self._expression.names)

    def probe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        expression = self._expression
        outcome = runner.run(
            case, replace(request, measure=expression.names, stop_after=self.stop_after, known_ir=None)
        )
        if not outcome.passed:
            return outcome
        values, base = outcome.facts.measures, self._base(case)
        try:
            if missing := [name for name in expression.names if values.get(name) is None]:
                raise ValueError(f"this compile has no {missing[0]}")
            holds = self._bound(case).evaluate(values)
            known = base if isinstance(base, Mapping) else {}
            shown = (term for term in expression.terms() if known or not term.base_names)
            seen = ", ".join(f"{term} is {repr(term.evaluate(values, known))[:_SHOWN]}" for term in shown)
        except Exception as error:  # the expression is the user's
            return replace(outcome, unknown=f"the condition cannot be evaluated: {error}")
        particulars = (("values", seen), *self._binding(case, base))
        failure = replace(self.failure, stage=outcome.facts.stage or "ttir", particulars=particulars)
        return replace(outcome, failure=failure) if holds else replace(outcome, remark=seen)

    def keeps_the_contrast(self, case: Case, request: Request) -> bool:
        """A condition that reads the baseline states the contrast itself."""
        return bool(self._expression.base_names) or super().keeps_the_contrast(case, request)

    def compare(self, seen: Failure) -> Verdict:
        return Verdict.SAME if (seen.kind, seen.message) == (Kind.CONDITION, self.failure.message) else Verdict.OTHER

    def ending(self, case: Case) -> str:
        try:
            bound = self._bound(case)
        except ValueError:
            return ""
        reads = [f"{name} = {_READ_IN_SCRIPT.get(name, f'asm[{name!r}]')}" for name in bound.names]
        reads.sort(key=lambda line: not line.startswith("seconds"))  # before the others add to it
        called = [name for name in functions_in("shared/measures.py") if f"{name}(asm)" in "".join(reads)]
        functions = [
            functions_in("shared/measures.py")[name].replace(": dict[str, Any]", "")
            for name in ["cuobjdump"] * bool(called) + called
        ]
        modules = ["os", "re", "subprocess", "tempfile"] if called else ["re"] * ("re." in str(bound))
        parts = ["".join(f"import {name}\n" for name in modules), *(f"\n{text}\n\n" for text in functions)]
        prints = [f"print({f'{term} is'!r}, {term})" for term in bound.terms() if len(str(term)) < 4 * _SHOWN]
        note = [f"# {self._expression}, with the values of the baseline"] if self._expression.base_names else []
        lines = [*reads, *prints, *note, f"if {bound}:", f"    raise SystemExit({_HOLDS + '.'!r})", ""]
        return "\n".join([*filter(None, parts), *lines])

    def shows_in(self, result: subprocess.CompletedProcess[str]) -> bool:
        return result.stderr.rstrip().endswith(f"{_HOLDS}.")

    def conclude(self, chain: Sequence[Case], finding: Finding, workspace: Workspace, complete: bool) -> Conclusion:
        if self.contrast is None:
            return Conclusion(chain[-1], chain[0])
        sides = self.both_sides(chain[-1], self._runner, self.contrast)
        summary = [f"`base` is {sides.control}."]
        if not self._expression.base_names:
            values = self.probe(self.contrast, chain[-1], PLAIN).facts.measures
            there = (f"`{term}` is {repr(term.evaluate(values))[:_SHOWN]}" for term in self._expression.terms())
            summary = [f"For the reduced kernel with {sides.control}, {', and '.join(there)}."] if values else []
        return replace(sides, original=chain[0], summary=[*summary, *sides.summary])

    @property
    def in_one_line(self) -> str:
        return f"{_HOLDS}: {dict(self.failure.particulars).get('values') or self.failure.message}"

    def details(self, timeout: float | None) -> list[str]:
        return [*super().details(timeout), *filter(None, [dict(self.failure.particulars).get("values")])]

    @functools.cached_property
    def _expression(self) -> Expression:
        try:
            return Expression(self.failure.message)
        except ValueError as error:
            raise ReproError(f"The bundle's condition is broken: {error}. Give one with --when.") from None

    def _base(self, case: Case) -> Values | str:
        names = self._expression.base_names
        if not (names and self._workspace and self._baseline):
            return (
                "the baseline's values are known only for the kernel and the target that it was made with"
                if names
                else {}
            )
        if case not in self._base_values:
            request = Request(measure=names, stop_after=_last_stage(names))
            outcome = self._workspace.runner(case, self._baseline, warm=True).run(case, request)
            is_whole = outcome.passed and all(outcome.facts.measures.get(name) is not None for name in names)
            self._base_values[case] = (
                outcome.facts.measures if is_whole else "the baseline does not compile this kernel"
            )
        return self._base_values[case]

    def _bound(self, case: Case) -> Expression:
        """Without `base`. A bundle has it so for its own case, and then needs no second Triton. Raises ValueError."""
        base, recorded = self._base(case), dict(self.failure.particulars)
        if not isinstance(base, str):
            return self._expression.bound(base)
        if recorded.get("case") != digest(case.to_json()) or "bound" not in recorded:
            raise ValueError(base)
        return Expression(recorded["bound"])

    def _binding(self, case: Case, base: Values | str) -> Pairs:
        if isinstance(base, str) or not (base and self._workspace and self._baseline):
            return tuple(pair for pair in self.failure.particulars if pair[0] != "values")
        version = self._workspace.runner(case, self._baseline).triton.version
        return ("baseline", version), ("bound", str(self._bound(case))), ("case", digest(case.to_json()))


def _last_stage(names: Sequence[str]) -> StopPoint | None:
    """The compile need go no further."""
    stages = ["llir" if name == "shared" else name for name in names]
    return StopPoint(max(stages, key=STAGES.index)) if set(stages) <= set(STAGES) - {"sass"} else None
