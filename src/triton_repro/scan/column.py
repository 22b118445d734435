"""One target with one Triton: what the command asked for, and how each compile ended."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from triton_repro.model.outcome import Outcome
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Compile
from triton_repro.scan.recording import Recording


@dataclass(frozen=True, eq=False)
class Column:
    compiler: Compiler
    recording: Recording  # the first Triton's, if the command came to no compile with this one
    outcomes: Mapping[str, Outcome]  # by key
    first: Column | None = None  # the first Triton's column for this target; None in that column itself
    conditions: Mapping[str, Outcome] = field(default_factory=dict)  # by key: the outcome of --when
    failed_run: Recording | None = None  # a run with this Triton that came to no compile
    fresh: frozenset[str] = frozenset()  # the keys that were compiled in this scan
    is_stopped: bool = False  # the scan was stopped before this column was finished
    unmade: frozenset[str] = frozenset()  # the keys that have no outcome because of that

    @property
    def is_own(self) -> bool:
        """Return whether the recording was made with this Triton, and not with the first."""
        return self.first is None or self.recording is not self.first.recording

    @property
    def own_run(self) -> Recording:
        """Return the latest run of the command with this Triton."""
        return self.failed_run or self.recording

    @property
    def target_name(self) -> str:
        return self.recording.target.name

    def unanswered(self) -> Iterator[tuple[Compile, Outcome]]:
        """Yield each compile that gave no answer, and then each whose condition gave none."""
        for key, outcome in [*self.outcomes.items(), *self.conditions.items()]:
            if outcome.unknown:
                yield self.recording.compiles[key], outcome

    def compiles_well(self, wanted: Compile) -> bool:
        """Return whether that compile has no failure here. If it was not asked for, go by all of its kernel's."""
        if wanted.identity in self._has_no_failure:
            return self._has_no_failure[wanted.identity]
        return self._has_no_failure.get(wanted.full_kernel_name, False)

    @functools.cached_property
    def _has_no_failure(self) -> dict[Hashable, bool]:
        """Return an answer for each compile, and one for each kernel."""
        answers: dict[Hashable, bool] = {}
        for key, outcome in self.outcomes.items():
            each = self.recording.compiles[key]
            for subject in (each.identity, each.full_kernel_name):
                answers[subject] = answers.get(subject, True) and outcome.failure is None
        return answers
