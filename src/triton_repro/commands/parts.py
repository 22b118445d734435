"""The answer of a shrink comes in parts. Each is passed on as soon as it is known."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.case import Case
from triton_repro.model.finding import Finding
from triton_repro.model.shrunk import Explanation, Shrunk
from triton_repro.report.bundle.archive import Bundle
from triton_repro.system.deadline import Deadline


@dataclass(frozen=True)
class ShrinkResult:
    path: Path
    bundle: Bundle
    shrunk: Shrunk


class Audience:
    """Hears the parts that follow the failure, in this order. This one ignores them."""

    def first_answer(self, finding: Finding, so_far: Explanation, old_names: Mapping[str, str] | None) -> None:
        """Hear of a workaround or a release. This may come from any thread, and may repeat what came before."""

    def reduced(self, case: Case) -> None:
        """Hear of the reduced case. If a later check sends the search back, another follows."""

    def written(self, result: ShrinkResult) -> None:
        """Hear of the bundle. Only the newest release is yet to be tried."""


class Parts:
    """Passes the parts on, one at a time, and notes when that was."""

    def __init__(
        self, audience: Audience, finding: Finding, old_names: Mapping[str, str] | None, deadline: Deadline
    ) -> None:
        self.seconds_to_workaround: float | None = None
        self.seconds_to_script: float | None = None
        self._audience = audience
        self._finding = finding
        self._old_names = old_names
        self._deadline = deadline
        self._case: Case | None = None
        self._lock = threading.Lock()

    def first_answer(self, so_far: Explanation) -> None:
        with self._lock:
            self.note_workarounds(so_far)
            self._audience.first_answer(self._finding, so_far, self._old_names)

    def note_workarounds(self, so_far: Explanation) -> None:
        if so_far.workarounds and self.seconds_to_workaround is None:
            self.seconds_to_workaround = self._deadline.seconds_used

    def reduced(self, case: Case) -> None:
        with self._lock:
            if case != self._case:
                self._case = case
                self.seconds_to_script = self._deadline.seconds_used
                self._audience.reduced(case)
