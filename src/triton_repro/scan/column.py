"""One target with one Triton: which failures count, for which tests, and what could not be tried."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_repro.goals import goal_of
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.scan.compilers import Compiler, Result
from triton_repro.scan.recording import Ask, Recording
from triton_repro.scan.summary import Gap
from triton_repro.system.text import last_line

_TUNERS_PASS_OVER = {"OutOfResources", "CompileTimeAssertionFailure", "PTXASError"}
_REFUSALS = (Kind.FRONTEND, Kind.PTXAS, Kind.RESOURCES, Kind.VERIFIER, Kind.EXCEPTION)  # the rest are crashes
_WANTS_A_GPU = re.compile(r"(?i)cuda|\bhip\b|rocm|xpu|gpu|nvidia|driver|nccl")


class Hit(NamedTuple):
    key: str
    test: str
    failure: Failure
    excuse: str | None  # why it is no problem


@dataclass
class Column:
    compiler: Compiler
    recording: Recording
    results: dict[str, Result]
    is_own: bool = True  # otherwise the recording was made with the first Triton
    conditions: dict[str, Result] = field(default_factory=dict)
    failed_run: Recording | None = None  # with this Triton, which came to no compile

    def hits(self) -> Iterator[Hit]:
        failures = {key: result.failure.loaded for key, result in self.results.items() if result.failure}
        for ask in self.recording.asks:
            for key in ask.keys:
                excuse = None
                if key in failures:
                    excuse = self._excuse(ask, key, failures[key])
                    yield Hit(key, ask.test, failures[key], excuse)
                if not excuse and key in self.conditions and (holds := self.conditions[key].failure):
                    yield Hit(key, ask.test, holds.loaded, None)

    def unconfirmed(self) -> set[str]:
        """The front end may refuse our copy of a kernel only because the copy lacks something."""
        keys = self._failing() - (self.recording.made.keys() if self.is_own else set())
        return {key for key in keys if (failure := self.results[key].failure) and failure.stage == "frontend"}

    def needs_a_run(self, first: Column | None) -> bool:
        """A library may choose other kernels for another Triton, or meet an error there that it handles."""
        if self.is_own or first is None:
            return bool(self.unconfirmed())
        recording, failing = self.recording, self._failing()
        guarded = {key for ask in recording.asks if ask.guard or ask.test in recording.xfails for key in ask.keys}
        return (
            recording.depends_on_triton
            or any(each.gap for each in recording.compiles.values())
            or not failing <= first._failing()
            or not all(_ends_alike(first.results[key], self.results[key]) for key in failing | guarded)
        )

    def gaps(self) -> Iterator[Gap]:
        def gap(kind: str, name: str, reason: str) -> Gap:
            return Gap(kind, name, self.recording.target.name, self.compiler.name, reason)

        if self.is_own or self.failed_run:
            yield from (gap(*facts) for facts in _gaps_in(self.failed_run or self.recording))
        for key, result in (*self.results.items(), *self.conditions.items()):
            if result.unknown:
                each = self.recording.compiles[key]
                yield gap("not-tried", f"{each.kernel}({each.label})", result.unknown)

    def _failing(self) -> set[str]:
        return {hit.key for hit in self.hits() if not hit.excuse and self.results[hit.key].failure}

    def _errors(self, key: str) -> tuple[str, ...]:
        """The class of what a launch raises if it fails, and the bases of that."""
        result = self.results[key]
        if result.failure and result.failure.kind is Kind.RESOURCES:
            return "OutOfResources", "TritonError"
        return result.errors or ("RuntimeError",)

    def _excuse(self, ask: Ask, key: str, failure: Failure) -> str | None:
        recording, errors = self.recording, self._errors(key)
        if failure.kind is Kind.RESOURCES and not ask.loads:
            return "it is compiled and never launched"
        if errors[0] in _TUNERS_PASS_OVER and any(self._errors(it)[0] not in _TUNERS_PASS_OVER for it in ask.keys):
            return "the autotuner passes over this config"
        expected = recording.xfails.get(ask.test)
        if expected is not None and (not expected or {*errors, "Exception"}.intersection(expected)):
            return "the test is marked as expected to fail"
        if key not in ask.raised or any(key in stop.escaped for stop in recording.stops.get(ask.test, ())):
            return None
        if ask.guard == "expects":
            return "the test expects this error"
        went_on = bool(ask.test) or recording.run.exit_code == 0
        is_a_refusal = failure.kind in _REFUSALS and not (failure.generic and failure.kind is Kind.EXCEPTION)
        return "the program catches this error" if went_on and is_a_refusal else None


def _ends_alike(before: Result, after: Result) -> bool:
    if before.failure is None or after.failure is None:
        return before.failure is after.failure or bool(after.unknown)
    is_same = goal_of(before.failure.loaded).compare(after.failure.loaded) is Verdict.SAME
    return is_same and before.errors[:1] == after.errors[:1]


def _gaps_in(recording: Recording) -> Iterator[tuple[str, str, str]]:
    launching = {ask.test for ask in recording.asks}
    catching = {ask.test for ask in recording.asks if ask.raised and ask.guard == "catches"}
    for test, stops in recording.stops.items():
        for stop in stops:
            is_expected = test in recording.xfails and (stop.escaped or not _WANTS_A_GPU.search(stop.reason))
            if stop.is_skip:
                yield "skipped", test, stop.reason
            elif test in catching and not (is_expected or stop.escaped):  # it may be that error which it reports
                yield "died", test, f"after it had caught an error of Triton's: {stop.reason}"
            elif is_expected or (stop.is_last_check and test in launching):
                continue
            else:
                yield "died", test, f"{'after a' if test in launching else 'before any'} launch: {stop.reason}"
            break
    for test in (test for test, state in recording.tests.items() if state == "planned"):
        yield "not-run", test, f"the command {recording.ending} before it"
    if recording.run.exit_code != 0:  # which tests that fail do not bring about, under the hook
        last_words = last_line(recording.run.output)[:300]
        yield "command", "the command", ": ".join(filter(None, [f"it {recording.ending}", last_words]))
    elif not recording.compiles and not any(stop.is_skip for stops in recording.stops.values() for stop in stops):
        yield "command", "the command", "it asked for no compile"
