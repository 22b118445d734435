"""Checks that the two ends differ as the user says, before any search between them."""

from __future__ import annotations

from triton_repro.bisect.history import End, Ends
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import Purpose, Step
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Verdict

_FIND_ENDS = "Choose ends that differ; `repro versions` shows which releases do."


class UnclearEnd(ReproError):
    """The bad end gives neither answer. Its step is kept apart, since that may quote the kernel."""

    def __init__(self, fact: str, step: Step, advice: str) -> None:
        super().__init__(f"{fact}: {step.detail}\n{advice}")
        self.fact = fact
        self.step = step


class EndFailsOtherwise(UnclearEnd, NoFailure):
    pass


class EndGivesNoAnswer(UnclearEnd, Inconclusive):
    pass


def ask_bad_end(tester: Tester, ends: Ends) -> None:
    """Test the end that should fail, and the other too if there is a worker to spare."""
    points = [ends.bad.point]
    if tester.history.machines.workers.count() > 1:
        points.append(ends.good.point)
    tester.ask(points, Purpose.END)


def check_ends(tester: Tester, ends: Ends) -> None:
    """Raise unless only the bad end has the problem.

    The good end may fail in another way, since the search can still find good points inside.
    """
    ask_bad_end(tester, ends)
    if ends.bad.point in tester.build_errors:
        tester.ask([ends.good.point], Purpose.END)  # to tell the commit's fault from the machine's
        _require_builds(tester, ends.bad, ends.good)
    _require_a_clear_answer(tester, ends.bad)
    tester.ask([ends.good.point], Purpose.END)
    bad = tester.verdicts[ends.bad.point]
    good = tester.verdicts[ends.good.point]
    if bad is not Verdict.SAME or good is Verdict.SAME:
        is_reversed = bad is not Verdict.SAME and good is Verdict.SAME
        if tester.question.words.success:
            raise NoFailure(_describe_measured_ends(tester, ends, is_reversed=is_reversed))
        raise NoFailure(_describe_reversed_ends(ends) if is_reversed else _describe_like_ends(ends, good))
    _require_builds(tester, ends.good)


def _require_builds(tester: Tester, *ends: End) -> None:
    """Raise if an end does not build. That usually means that no commit does, which would take hours to find out."""
    if errors := {end: tester.build_errors[end.point] for end in ends if end.point in tester.build_errors}:
        raise tester.history.refusal(errors)


def _require_a_clear_answer(tester: Tester, end: End) -> None:
    verdict = tester.verdicts[end.point]
    if verdict is Verdict.UNKNOWN:
        fact = f"Cannot tell whether {end.name} has the failure"
        raise EndGivesNoAnswer(fact, tester.last_step(end.point), "Move that end.")
    if verdict is Verdict.OTHER:
        raise EndFailsOtherwise(f"{end.name} fails in another way", tester.last_step(end.point), _FIND_ENDS)


def _describe_measured_ends(tester: Tester, ends: Ends, *, is_reversed: bool) -> str:
    """Show what each end gave, for a problem that is more than a crash: a condition, a limit or a test."""
    lines = ["The ends do not differ in that way."]
    lines += [f"  {end.name}: {tester.last_step(end.point).detail}" for end in (ends.old, ends.new)]
    if not is_reversed:
        lines.append(_FIND_ENDS)
    elif ends.fixed:
        lines.append("Leave out --fixed.")
    else:
        lines.append("Add --fixed to find what fixed it.")
    return "\n".join(lines)


def _describe_reversed_ends(ends: Ends) -> str:
    advice = "Leave out --fixed to find what broke it." if ends.fixed else "Add --fixed to find the fix."
    return f"{ends.good.name} has the failure and {ends.bad.name} compiles, the other way round. {advice}"


def _describe_like_ends(ends: Ends, good: Verdict) -> str:
    """Describe ends of which both have the failure, or neither. `good` is the good end's verdict."""
    both = f"{ends.old.name} and {ends.new.name} both"
    if good is Verdict.SAME:
        return f"{both} have the failure.\n{_FIND_ENDS}"
    if good is Verdict.OK:
        return f"{both} compile the case.\n{_FIND_ENDS}"
    return f"{ends.bad.name} compiles the case.\n{_FIND_ENDS}"
