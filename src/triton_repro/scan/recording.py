"""What the command did for one target with one Triton: its tests, and the compiles that each asked for."""

from __future__ import annotations

import collections
import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record
from triton_repro.model.case import Case, Target
from triton_repro.model.codec import convert
from triton_repro.model.finding import Suspect
from triton_repro.runners.runner import Report
from triton_repro.scan.events import (
    Branched,
    Collected,
    Compile,
    CompiledInProgram,
    CompileRequested,
    Defined,
    Ended,
    Event,
    Place,
    Shortfall,
    Started,
    Stopped,
    Trimmed,
    Uncaught,
    Xfail,
)
from triton_repro.system.protection.writes import Writes
from triton_repro.system.text import last_line

_QUOTED = 300  # characters of the command's last line


class Progress(enum.Enum):
    """How far a test has come."""

    COLLECTED = enum.auto()
    STARTED = enum.auto()
    ENDED = enum.auto()


class Halt(enum.Enum):
    """Why we stopped the command. The values are what the reports say."""

    IDLE = "it had asked for no new compile for minutes"
    MEMORY = "it used more memory than --memory allows"
    INTERRUPT = "the scan was stopped"


@dataclass(frozen=True, eq=False)
class Recording:
    """Holds only names and keys. The cases and reports are large, so they stay in `folder`."""

    target: Target
    folder: Path
    compiles: Mapping[str, Compile] = field(default_factory=dict)  # by key
    requests: Sequence[CompileRequested] = ()
    compiled_in_program: Mapping[str, bool] = field(default_factory=dict)  # by key: whether that was in this scan
    tests: Mapping[str, Progress] = field(default_factory=dict)
    xfails: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by test: the errors that it expects
    stops: Mapping[str, Sequence[Stopped]] = field(default_factory=dict)  # by test
    places: Mapping[str, Place] = field(default_factory=dict)  # by test: its function
    doubts: Sequence[Branched | Shortfall | Uncaught] = ()  # after these, a test may launch less than on a GPU
    definitions: Sequence[Defined] = ()
    trimmed: Mapping[tuple[str | None, str], int] = field(default_factory=dict)  # by kernel: all its configs
    output: str = ""  # of all runs of the command
    halt: Halt | None = None  # of the last
    writes: Sequence[Writes] = ()  # of each run of the command
    run: ProgramRun = field(default_factory=lambda: ProgramRun(0, "", (), (), skipped_launches=False))  # the last

    def with_run(self, run: ProgramRun, halt: Halt | None = None) -> Recording:
        return replace(self, run=run, halt=halt, writes=[*self.writes, run.writes])

    def with_events(self, events: Sequence[Event]) -> Recording:
        return self._with_events_of_kernels(events)._with_events_of_tests(events)

    def _with_events_of_kernels(self, events: Sequence[Event]) -> Recording:
        compiles = dict(self.compiles)
        requests = dict.fromkeys(self.requests)
        in_program = dict(self.compiled_in_program)
        definitions = dict.fromkeys(self.definitions)
        trimmed = dict(self.trimmed)
        for event in events:
            match event:
                case Compile():
                    compiles[event.key] = self._with_named_target(event)
                case CompileRequested():
                    requests[event] = None
                case CompiledInProgram():
                    in_program[event.key] = event.is_fresh or in_program.get(event.key, False)
                case Defined():
                    definitions[event] = None
                case Trimmed():
                    name = event.module, event.kernel
                    trimmed[name] = max(event.configs, trimmed.get(name, 0))
        return replace(
            self,
            compiles=compiles,
            requests=list(requests),
            compiled_in_program=in_program,
            definitions=list(definitions),
            trimmed=trimmed,
        )

    def _with_events_of_tests(self, events: Sequence[Event]) -> Recording:
        tests = dict(self.tests)
        places = dict(self.places)
        xfails = dict(self.xfails)
        stops = dict(self.stops)
        doubts = dict.fromkeys(self.doubts)
        for event in events:
            match event:
                case Collected():
                    tests.update({test: Progress.COLLECTED for test in event.tests if test not in tests})
                case Started():
                    tests[event.test] = Progress.STARTED
                    if event.place:
                        places[event.test] = event.place
                case Ended():
                    tests[event.test] = Progress.ENDED
                case Xfail():
                    xfails[event.test] = event.errors
                case Stopped():
                    stops[event.test] = [*stops.get(event.test, ()), event]
                case Branched() | Shortfall() | Uncaught():
                    doubts[event] = None
        return replace(self, tests=tests, places=places, xfails=xfails, stops=stops, doubts=list(doubts))

    def target_of(self, key: str) -> Target:
        return self.compiles[key].target or self.target

    def copy_of(self, key: str) -> Suspect | None:
        """Read our standalone copy of a compile. Return None if none could be made."""
        record = convert(json.loads((self.folder / "records" / key).read_bytes()), Record)
        return record.suspect(record.case, self.target) if record.case else None

    def case_of(self, key: str) -> Case:
        """Read the case of a compile that is known to have a copy."""
        copy = self.copy_of(key)
        assert copy is not None
        return copy.case

    def report(self, key: str) -> Report:
        """Read how a compile ended that the program made itself."""
        return convert(json.loads((self.folder / "reports" / key).read_bytes()), Report)

    def tests_that_are(self, wanted: Progress) -> list[str]:
        return [test for test, progress in self.tests.items() if progress is wanted]

    def kernels_by_test(self) -> dict[str, set[str]]:
        """Return the names of the kernels that each test asked for. A test that asked for none is left out."""
        kernels: dict[str, set[str]] = collections.defaultdict(set)
        for request in self.requests:
            kernels[request.test].update(self.compiles[key].kernel for key in request.keys)
        return dict(kernels)

    def failed_tests(self) -> dict[str, str]:
        """Return the reason of each test that failed, except for those that are marked as expected to."""
        reasons: dict[str, str] = {}
        for test, stops in self.stops.items():
            for stop in stops:
                if not stop.is_skip and test not in self.xfails:
                    reasons.setdefault(test, stop.reason)
        return reasons

    def describe_exit(self) -> str:
        """Say how the command ended, as in "exited with 1"."""
        code = self.run.exit_code
        if code is None:
            return f"was stopped, since {self.halt.value}" if self.halt else "was stopped"
        return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"

    def describe_exit_with_output(self) -> str:
        line = last_line(self.run.output)[:_QUOTED]
        return f"{self.describe_exit()}: {line}" if line else self.describe_exit()

    def _with_named_target(self, event: Compile) -> Compile:
        """Put the scan's own target, with the user's name for it, into a compile that is for that GPU."""
        ours = self.target
        if event.target and (event.target.backend, event.target.arch) != (ours.backend, ours.arch):
            return event
        return msgspec.structs.replace(event, target=ours)
