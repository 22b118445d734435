"""What `repro versions` found: one problem on many releases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.model.codec import Json, encode
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Subject


@dataclass(frozen=True)
class Row:
    version: str
    verdict: Verdict
    detail: str
    of_original: bool = False  # the original kernel answered, since the reduced one fails in another way
    stored: ReleaseRow | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, stored: ReleaseRow) -> Row:
        return cls(stored.version, stored.outcome, stored.detail, bool(stored.reduced), stored)

    @property
    def original_verdict(self) -> Verdict | None:
        """Return what the original kernel gave, if it ran beside the reduced one."""
        return self.stored.original if self.stored else None

    def to_json(self) -> Json:
        row: Json = encode(self.stored or ReleaseRow(self.version, self.verdict, self.detail))
        return row


@dataclass(frozen=True)
class ReleaseTable:
    rows: Sequence[Row]  # oldest first
    failure: Failure | None  # what `same` stands for; None if no release has a failure worth the name
    reference: str | None = None  # the release whose failure we picked, where the input did not settle it
    saved_in: Path | None = None
    subject: Subject = Subject.ORIGINAL  # what was compiled

    def to_json(self) -> Json:
        failure = self.failure.to_json() if self.failure else None
        return {"releases": [row.to_json() for row in self.rows], "failure": failure}
