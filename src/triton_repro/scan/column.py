"""One target with one Triton: which failures count, for which tests, and what could not be tried."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_repro.model.failure import Failure, Kind
from triton_repro.scan.compilers import Compiler, Result
from triton_repro.scan.recording import Ask, Compile, Recording
from triton_repro.scan.summary import Gap
from triton_repro.system.protection.writes import describe_refusal

COMMAND = "the command"  # in place of a test's name
CAUGHT = "the program catches this error"

_TUNERS_PASS_OVER = {"OutOfResources", "CompileTimeAssertionFailure", "PTXASError"}
_REFUSALS = (Kind.FRONTEND, Kind.PTXAS, Kind.RESOURCES, Kind.VERIFIER, Kind.EXCEPTION)  # the rest are crashes
_WANTS_A_GPU = re.compile(r"(?i)cuda|\bhip\b|rocm|xpu|gpu|nvidia|driver|nccl")


class Hit(NamedTuple):
    key: str
    test: str
    failure: Failure
    excuse: str | None  # why it is no problem

    @property
    def is_condition(self) -> bool:
        return self.failure.kind is Kind.CONDITION


@dataclass
class Column:
    compiler: Compiler
    recording: Recording
    results: dict[str, Result]
    first: Column | None = None  # the first Triton's for this target, unless this is that one
    conditions: dict[str, Result] = field(default_factory=dict)
    failed_run: Recording | None = None  # with this Triton, which came to no compile

    @property
    def is_own(self) -> bool:
        """Whether the recording was made with this Triton, and not with the first."""
        return self.first is None or self.recording is not self.first.recording

    @property
    def own_run(self) -> Recording:
        """The latest run of the command with this Triton."""
        return self.failed_run or self.recording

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
        keys = self._failing() - self.recording.made.keys()
        return {key for key in keys if (failure := self.results[key].failure) and failure.stage == "frontend"}

    def gaps(self) -> Iterator[Gap]:
        def gap(kind: str, name: str, reason: str) -> Gap:
            return Gap(kind, name, self.recording.target.name, self.compiler.name, reason)

        yield from (gap(*facts) for facts in _gaps_in(self.own_run))
        for key, result in (*self.results.items(), *self.conditions.items()):
            if result.unknown:
                each = self.recording.compiles[key]
                yield gap("not-tried", f"{each.kernel}({each.label})", result.unknown)

    def compiles_well(self, wanted: Compile) -> bool:
        """Say whether this Triton has no failure in that compile or, if it was not asked for, in its kernel."""
        return self._passed.get(wanted.identity, self._passed.get((wanted.module, wanted.kernel), False))

    @functools.cached_property
    def _passed(self) -> dict[object, bool]:
        passed: dict[object, bool] = {}
        for key, result in self.results.items():
            each = self.recording.compiles[key]
            for subject in (each.identity, (each.module, each.kernel)):
                passed[subject] = passed.get(subject, True) and result.failure is None
        return passed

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
        if self.first and self.first.compiles_well(recording.compiles[key]):
            return None  # the upgrade breaks it, and a handler only hides that
        went_on = bool(ask.test) or recording.run.exit_code == 0
        is_a_refusal = failure.kind in _REFUSALS and not (failure.generic and failure.kind is Kind.EXCEPTION)
        return CAUGHT if went_on and is_a_refusal else None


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
    for test in recording.not_run():
        yield "not-run", test, f"the command {recording.ending} before it"
    if stopped := next((writes for writes in recording.writes if writes.may_have_stopped_it), None):
        yield "command", COMMAND, f"it may have ended early without --allow-writes: {describe_refusal(stopped)}"
    elif recording.run.exit_code != 0:  # which tests that fail do not bring about, under the hook
        yield "command", COMMAND, f"it {recording.last_words}"
    elif not recording.compiles and not any(stop.is_skip for stops in recording.stops.values() for stop in stops):
        yield "command", COMMAND, "it asked for no compile"
