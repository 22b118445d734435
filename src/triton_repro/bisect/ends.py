"""Checks that the two ends differ as the user says. One that must be built is tested only when it is needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from triton_repro.bisect.history import End, Ends
from triton_repro.bisect.tester import Tester
from triton_repro.model.bisect import FullBuilds, Step
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.toolchains.nightlies import Nightly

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


class NeedsFullBuilds(Exception):
    """A lean build does not behave as it should. A full build may do better."""

    def __init__(self, why: FullBuilds) -> None:
        super().__init__()
        self.why = why


def check_ends(tester: Tester, ends: Ends, needed: Collection[str] | None = None, *, may_build: bool = True) -> None:
    """Test the ends that are `needed`, by default both. Raise if what is known of them is not as the user says.

    The good end may fail in another way, since the search can still find good points inside.
    """
    points = [end.point for end in (ends.bad, ends.good) if needed is None or end.point in needed]
    has_a_worker_to_spare = tester.history.machines.workers.count() > 1
    tester.ask_ends(points if has_a_worker_to_spare else points[:1], may_build=may_build)
    if _may_be_as_stated(tester, ends):
        tester.ask_ends(points, may_build=may_build)
    if not _may_be_as_stated(tester, ends):
        _refuse(tester, ends, may_build=may_build)


def _may_be_as_stated(tester: Tester, ends: Ends) -> bool:
    bad = tester.verdicts.get(ends.bad.point, Verdict.SAME)
    good = tester.verdicts.get(ends.good.point)
    return bad is Verdict.SAME and good is not Verdict.SAME and ends.good.point not in tester.build_errors


def _refuse(tester: Tester, ends: Ends, *, may_build: bool) -> None:
    """Raise what is wrong with the ends. The other one is tested too, if that tells the user more."""
    tester.ask_ends([ends.bad.point], may_build=may_build)
    _rule_out_a_lean_build(tester, ends.bad)
    if ends.bad.point in tester.build_errors:
        tester.ask_ends([ends.good.point], may_build=may_build)  # to tell the commit's fault from the machine's
        _require_builds(tester, ends.bad, ends.good)
    _require_a_clear_answer(tester, ends.bad)
    tester.ask_ends([ends.good.point], may_build=may_build)
    if tester.verdicts.get(ends.bad.point) is Verdict.OK or tester.verdicts.get(ends.good.point) is Verdict.SAME:
        raise NoFailure("\n".join([_describe_ends(tester, ends), *_name_nightlies(tester, ends)]))
    _require_builds(tester, ends.good)


def _rule_out_a_lean_build(tester: Tester, end: End) -> None:
    bad = end.point
    is_of_a_build = bad in tester.verdicts and bad not in tester.wheels_used
    if not (tester.history.is_lean and is_of_a_build) or bad in tester.build_errors:
        return
    if tester.verdicts[bad] is not Verdict.SAME:
        raise NeedsFullBuilds(FullBuilds(end.name))


def _require_builds(tester: Tester, *ends: End) -> None:
    """Raise if an end does not build. That usually means that no commit does, which would take hours to find out."""
    if errors := {end: tester.build_errors[end.point] for end in ends if end.point in tester.build_errors}:
        if not tester.has_a_build_that_answered:  # so the machine may be why those between the ends failed
            tester.forget_failed_builds(but=[end.point for end in ends])
        raise tester.history.refusal(errors)


def _describe_ends(tester: Tester, ends: Ends) -> str:
    bad = tester.verdicts.get(ends.bad.point)
    good = tester.verdicts.get(ends.good.point)
    is_reversed = bad is Verdict.OK and good is Verdict.SAME
    if tester.question.words.success:
        return _describe_measured_ends(tester, ends, is_reversed=is_reversed)
    if bad is None:
        return f"{ends.good.name} has the failure, so it cannot be the good end.\n{_FIND_ENDS}"
    return _describe_reversed_ends(ends) if is_reversed else _describe_like_ends(ends, good)


def _name_nightlies(tester: Tester, ends: Ends) -> Iterator[str]:
    """Say where a nightly has answered for an end that the user named as a commit."""
    for end in (ends.old, ends.new):
        wheel = tester.wheel_at(end.point)
        if isinstance(wheel, Nightly) and end.point in tester.wheels_used and wheel.version != end.name:
            yield f"For {end.name}, its nightly wheel was tested. To build it, set REPRO_NIGHTLY_INDEX to nothing."


def _require_a_clear_answer(tester: Tester, end: End) -> None:
    verdict = tester.verdicts.get(end.point)
    if verdict is Verdict.UNKNOWN:
        fact = f"Cannot tell whether {end.name} has the failure"
        raise EndGivesNoAnswer(fact, tester.last_step(end.point), "Move that end.")
    if verdict is Verdict.OTHER:
        raise EndFailsOtherwise(f"{end.name} fails in another way", tester.last_step(end.point), _FIND_ENDS)


def _describe_measured_ends(tester: Tester, ends: Ends, *, is_reversed: bool) -> str:
    """Show what each end gave, for a problem that is more than a crash: a condition, a limit or a test."""
    lines = ["The ends do not differ in that way."]
    tested = [end for end in (ends.old, ends.new) if end.point in tester.verdicts]
    lines += [f"  {end.name}: {tester.last_step(end.point).detail}" for end in tested]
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


def _describe_like_ends(ends: Ends, good: Verdict | None) -> str:
    """Describe ends of which both have the failure, or neither. `good` is the good end's verdict."""
    both = f"{ends.old.name} and {ends.new.name} both"
    if good is Verdict.SAME:
        return f"{both} have the failure.\n{_FIND_ENDS}"
    if good is Verdict.OK:
        return f"{both} compile the case.\n{_FIND_ENDS}"
    return f"{ends.bad.name} compiles the case.\n{_FIND_ENDS}"
