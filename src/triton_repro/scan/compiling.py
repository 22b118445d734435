"""Gets an Outcome for each compile of a recording: from the store, the program, warm servers or a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.inputs.capture.own_failure import agrees
from triton_repro.model.finding import OriginalFailure
from triton_repro.model.identity import PASS_FAILED
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goals.resources import first_problem
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.runner import Runner
from triton_repro.scan.cluster import Cluster, is_a_release
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Compile
from triton_repro.scan.probe import compile_and_measure
from triton_repro.scan.recording import Recording
from triton_repro.scan.store import trimmed
from triton_repro.scan.wording import progress_bar
from triton_repro.system.tasks import Task, in_parallel

_WAITING_PER_CORE = 4  # compiles wait in line for the servers, so that a slow one leaves no core idle


@dataclass(frozen=True)
class Compiled:
    outcomes: Mapping[str, Outcome]  # by key, in the order of the recording
    fresh: frozenset[str]  # the keys that were compiled now, and not found in the store


class Compiling:
    """Compiles with one Triton."""

    def __init__(self, compiler: Compiler, context: Context, cluster: Cluster | None = None) -> None:
        self.compiler = compiler
        self.context = context
        self.usable_cluster = cluster if cluster and is_a_release(compiler.toolchain) else None
        self._made: set[str] = set()  # the keys of the copies that were compiled in this scan
        self._ahead: dict[str, Task[Outcome]] = {}  # by key: what was started while the command ran
        self._running: list[Task[Outcome]] = []  # of those
        self._requests_seen: dict[Path, int] = {}  # by the folder of a recording

    def compile_ahead(self, recording: Recording) -> None:
        """Start on what a running command has asked for. So a scan that is stopped early has results too."""
        if self.usable_cluster:  # it takes its work in batches
            return
        self._running = [task for task in self._running if not task.ready()]
        seen = self._requests_seen.get(recording.folder, 0)
        while seen < len(recording.requests) and len(self._running) < self.context.settings.jobs:
            for key in recording.requests[seen].keys:
                is_taken = key in self._ahead or key in recording.compiled_in_program
                if not is_taken and not self._known(recording.compiles[key], None):
                    runner = self.compiler.runner(recording.target, self.context)
                    self._ahead[key] = Task(self._compile_copy, recording, key, runner)
                    self._running.append(self._ahead[key])
            seen += 1
        self._requests_seen[recording.folder] = seen

    def cancel(self) -> None:
        """Stop what `compile_ahead` has started."""
        for task in self._running:
            task.cancel()

    def compile_all(self, recording: Recording, *, is_own: bool) -> Compiled:
        """Find each outcome. `is_own` says that the command ran with this Triton, so its own compiles count."""
        in_program = _outcomes_in_program(recording) if is_own else {}
        outcomes = self._known_outcomes(recording, in_program)
        missing = [key for key in recording.compiles if key not in outcomes]
        if missing:
            activity = f"Compiling for {recording.target} with Triton {self.compiler.name}"
            self.context.listener.working(activity, progress_bar(len(outcomes), len(recording.compiles)))
            for key, outcome in self._compile_copies(missing, recording):
                outcomes[key] = outcome
                self.context.listener.working(activity, progress_bar(len(outcomes), len(recording.compiles)))
        return self._compiled(recording, outcomes, in_program)

    def known_so_far(self, recording: Recording) -> Compiled:
        """Return the outcomes that need no further compile."""
        in_program = _outcomes_in_program(recording)
        return self._compiled(recording, in_program | self._known_outcomes(recording, in_program), in_program)

    def _compiled(
        self, recording: Recording, copies: Mapping[str, Outcome], in_program: Mapping[str, Outcome]
    ) -> Compiled:
        outcomes = {key: copies[key] for key in recording.compiles if key in copies}
        for key, own in in_program.items():
            outcomes[key] = settled(own, outcomes[key], recording.report(key).output)
        fresh = {key for key in outcomes if key in self._made}
        fresh.update(key for key in in_program if recording.compiled_in_program[key])
        return Compiled(outcomes, frozenset(fresh))

    def _known_outcomes(self, recording: Recording, in_program: Mapping[str, Outcome]) -> dict[str, Outcome]:
        known = {key: self._known(each, in_program.get(key)) for key, each in recording.compiles.items()}
        return {key: outcome for key, outcome in known.items() if outcome}

    def _known(self, wanted: Compile, in_program: Outcome | None) -> Outcome | None:
        """Return the outcome if there is no need, or no way, to compile a copy."""
        if wanted.gap:
            return in_program or Outcome(unknown=f"it cannot be carried over from the program: {wanted.gap}")
        if stored := self.compiler.store.recall(wanted.key):
            return stored
        return in_program if in_program and in_program.facts.measures else None

    def _compile_copies(self, keys: Sequence[str], recording: Recording) -> Iterator[tuple[str, Outcome]]:
        """Yield each key with its outcome. Each is stored at once, so that a killed scan can go on."""
        if cluster := self.usable_cluster:
            for key, outcome in cluster.compile(keys, recording.case_of, self.compiler):
                self._keep(key, outcome)
                yield key, outcome
            return

        runner = self.compiler.runner(recording.target, self.context)

        def compile_here(key: str) -> tuple[str, Outcome]:
            started = self._ahead.get(key)
            return key, started.result() if started else self._compile_copy(recording, key, runner)

        yield from in_parallel(compile_here, keys, _WAITING_PER_CORE * self.context.settings.jobs)

    def _compile_copy(self, recording: Recording, key: str, runner: Runner) -> Outcome:
        outcome = compile_and_measure(recording.case_of(key), runner)
        self._keep(key, outcome)
        return outcome

    def _keep(self, key: str, outcome: Outcome) -> None:
        self._made.add(key)
        self.compiler.store.remember(key, outcome)


def _outcomes_in_program(recording: Recording) -> dict[str, Outcome]:
    return {key: _outcome_in_program(recording, key) for key in recording.compiled_in_program}


def _outcome_in_program(recording: Recording, key: str) -> Outcome:
    outcome = first_problem(simple_case(recording.target_of(key)), diagnose(recording.report(key)))
    failure = outcome.failure
    if failure:
        hides_a_signal = PASS_FAILED in failure.message
        # The line is one of the user's file, and the reports expect one of our copy.
        failure = replace(failure, generic=failure.generic or hides_a_signal, line=None)
    return trimmed(replace(outcome, failure=failure))


def settled(own: Outcome, copy: Outcome, output: str) -> Outcome:
    """Return the outcome that counts, of the program's own compile, which printed `output`, and of our copy.

    The copy's failure says more. Where they differ the program is right, but its one pass does not undo a crash.
    """
    if own.unknown or _agree(own, copy, output):
        return copy
    has_crashed = copy.failure and copy.failure.stage != "frontend" and not copy.facts.measures
    return copy if own.passed and has_crashed else own


def _agree(own: Outcome, copy: Outcome, output: str) -> bool:
    """Return whether our copy ended as the program's own compile did, which printed `output`."""
    if own.failure is None or copy.failure is None:
        return own.passed and copy.passed
    got_as_far = bool(own.facts.measures) == bool(copy.facts.measures)
    return got_as_far and agrees(OriginalFailure(own.failure, output), copy.failure)
