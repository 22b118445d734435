"""Says which test meets which failure, and whether that counts as a problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.scan.column import Column
from triton_repro.scan.events import NO_TEST, Compile, CompileRequested
from triton_repro.scan.summary import WhyNotCounted

_AUTOTUNER_PASSES_OVER = {"OutOfResources", "CompileTimeAssertionFailure", "PTXASError"}
_REFUSALS = (Kind.FRONTEND, Kind.PTXAS, Kind.RESOURCES, Kind.VERIFIER)


@dataclass(frozen=True, eq=False, slots=True)
class Hit:
    """One test has asked for one compile that fails, or of which the condition is true."""

    column: Column
    key: str
    test: str
    failure: Failure
    why_not_counted: WhyNotCounted | None = None

    @property
    def compile(self) -> Compile:
        return self.column.recording.compiles[self.key]

    @property
    def counts(self) -> bool:
        return self.why_not_counted is None

    @property
    def is_condition(self) -> bool:
        return self.failure.kind is Kind.CONDITION


def hits_in(column: Column) -> Iterator[Hit]:
    for request in column.recording.requests:
        for key in request.keys:
            why = None
            if failure := column.outcomes[key].failure:
                why = _why_not_counted(column, request, key, failure)
                yield Hit(column, key, request.test, failure, why)
            condition = column.conditions.get(key)
            if why is None and condition and condition.failure:
                yield Hit(column, key, request.test, condition.failure)


def failed_compiles(column: Column) -> list[Hit]:
    """Return the hits that count, without those of the condition."""
    return [hit for hit in hits_in(column) if hit.counts and not hit.is_condition]


def has_only_refused_configs(column: Column, request: CompileRequested) -> bool:
    """Return whether an autotuner passes over all that --max-configs leaves it. One of the others may work."""
    if request.has_all_configs:
        return False
    # Any other launch of a trimmed kernel may use the pick of its autotuner, as a library's own tuner does.
    is_trimmed = column.recording.compiles[request.keys[0]].full_kernel_name in column.recording.trimmed
    return is_trimmed and request.loads and all(_is_passed_over(column.outcomes[key]) for key in request.keys)


def _why_not_counted(column: Column, request: CompileRequested, key: str, failure: Failure) -> WhyNotCounted | None:
    if failure.kind is Kind.RESOURCES and not request.loads:
        return WhyNotCounted.NEVER_LAUNCHED
    if _is_passed_over(column.outcomes[key]):
        has_another_config = not all(_is_passed_over(column.outcomes[config]) for config in request.keys)
        if has_another_config or has_only_refused_configs(column, request):
            return WhyNotCounted.PASSED_OVER
    if _matches_xfail(column.recording.xfails.get(request.test), column.outcomes[key]):
        return WhyNotCounted.XFAIL
    ended_the_test = any(key in stop.escaped for stop in column.recording.stops.get(request.test, ()))
    if key not in request.raised or ended_the_test:
        return None
    if request.guard == "expects":
        return WhyNotCounted.EXPECTED
    if column.first and column.first.compiles_well(column.recording.compiles[key]):
        return None  # the upgrade breaks it, and the handler only hides that
    went_on = request.test != NO_TEST or column.recording.run.exit_code == 0
    return WhyNotCounted.CAUGHT if went_on and _is_a_refusal(failure) else None


def _is_passed_over(outcome: Outcome) -> bool:
    """Return whether Triton's autotuner would go on to its next config."""
    return _error_types(outcome)[0] in _AUTOTUNER_PASSES_OVER


def _matches_xfail(expected: Sequence[str] | None, outcome: Outcome) -> bool:
    """Return whether a mark expects this error. None is no mark, and a mark that names no error expects any."""
    if expected is None:
        return False
    return not expected or not {*_error_types(outcome), "Exception"}.isdisjoint(expected)


def _is_a_refusal(failure: Failure) -> bool:
    """Return whether Triton turned the kernel down with an error. A crash counts even if the program catches it."""
    if failure.kind is Kind.EXCEPTION:
        return not failure.generic
    return failure.kind in _REFUSALS


def _error_types(outcome: Outcome) -> Sequence[str]:
    """Return the class of what a launch would raise if it failed, and then the bases of that."""
    if outcome.failure and outcome.failure.kind is Kind.RESOURCES:
        return "OutOfResources", "TritonError"
    if outcome.facts.exception:
        return outcome.facts.exception[0].types
    return ("RuntimeError",)
