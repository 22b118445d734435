"""Gets an Outcome for each compile of a recording: from the store, the program, warm servers or a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.own_failure import agrees
from triton_repro.model.finding import OriginalFailure
from triton_repro.model.identity import PASS_FAILED
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goals.resources import first_problem
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.diagnosis import diagnose
from triton_repro.scan.cluster import Cluster, is_a_release
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Compile
from triton_repro.scan.probe import compile_and_measure
from triton_repro.scan.recording import Recording
from triton_repro.scan.store import trimmed
from triton_repro.scan.wording import progress_bar
from triton_repro.system.tasks import in_parallel

_WAITING_PER_CORE = 4  # compiles wait in line for the servers, so that a slow one leaves no core idle


@dataclass(frozen=True)
class Compiled:
    outcomes: Mapping[str, Outcome]  # by key, in the order of the recording
    fresh: frozenset[str]  # the keys that were compiled now, and not found in the store


@dataclass(frozen=True)
class Compiling:
    """Compiles with one Triton."""

    compiler: Compiler
    context: Context
    cluster: Cluster | None = None

    @property
    def usable_cluster(self) -> Cluster | None:
        return self.cluster if self.cluster and is_a_release(self.compiler.toolchain) else None

    def compile_all(self, recording: Recording, *, is_own: bool) -> Compiled:
        """Find each outcome. `is_own` says that the command ran with this Triton, so its own compiles count."""
        in_program = _outcomes_in_program(recording) if is_own else {}
        outcomes = {}
        for key, each in recording.compiles.items():
            if known := self._known(each, in_program.get(key)):
                outcomes[key] = known

        missing = [key for key in recording.compiles if key not in outcomes]
        if missing:
            activity = f"Compiling for {recording.target} with Triton {self.compiler.name}"
            self.context.listener.working(activity, progress_bar(len(outcomes), len(recording.compiles)))
            for key, outcome in self._compile_copies(missing, recording):
                outcomes[key] = outcome
                self.context.listener.working(activity, progress_bar(len(outcomes), len(recording.compiles)))

        for key, own in in_program.items():
            outcomes[key] = settled(own, outcomes[key], recording.report(key).output)
        fresh = {*missing, *(key for key in in_program if recording.compiled_in_program[key])}
        return Compiled({key: outcomes[key] for key in recording.compiles}, frozenset(fresh))

    def _known(self, wanted: Compile, in_program: Outcome | None) -> Outcome | None:
        """Return the outcome if there is no need, or no way, to compile a copy."""
        if wanted.gap:
            return in_program or Outcome(unknown=f"it cannot be carried over from the program: {wanted.gap}")
        if stored := self.compiler.store.recall(wanted.key):
            return stored
        return in_program if in_program and in_program.facts.measures else None

    def _compile_copies(self, keys: Sequence[str], recording: Recording) -> Iterator[tuple[str, Outcome]]:
        """Yield each key with its outcome. Each is stored at once, so that a killed scan can go on."""
        store = self.compiler.store
        if cluster := self.usable_cluster:
            for key, outcome in cluster.compile(keys, recording.case_of, self.compiler):
                store.remember(key, outcome)
                yield key, outcome
            return

        runner = self.compiler.runner(recording.target, self.context)

        def compile_here(key: str) -> tuple[str, Outcome]:
            outcome = compile_and_measure(recording.case_of(key), runner)
            store.remember(key, outcome)
            return key, outcome

        yield from in_parallel(compile_here, keys, _WAITING_PER_CORE * self.context.settings.jobs)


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
