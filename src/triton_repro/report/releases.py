"""What the rows of releases support, in sentences that each name the program that ran."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from packaging.version import InvalidVersion, Version

from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import ReleaseRow
from triton_repro.model.outcome import Subject
from triton_repro.model.words import Verbs

LATE_IR = (
    "Only IR was compiled, which skips the front end and the passes that made it, so a change in those cannot show. "
    "To learn how the kernel fares, give `repro` its script."
)
_NAMES = {Subject.ORIGINAL: "the original kernel", Subject.REDUCED: "the reduced kernel", Subject.IR: "this IR"}
_USUAL_VERBS = Verbs()
_UNCLEAR = {Verdict.OTHER: "fails in another way", Verdict.UNKNOWN: "gives no clear answer"}


def name_of(subject: Subject | None, *, whole: bool = False) -> str:
    """`whole` is for what it was reduced from. The rows of old bundles have no subject."""
    if whole:
        return "the unreduced IR" if subject is Subject.IR else _NAMES[Subject.ORIGINAL]
    return _NAMES[subject] if subject else "the bundle's case"


class ReleaseClaims:
    """Says only what was seen: outcomes need not be monotonic, and releases in between may not have been tried."""

    def __init__(
        self, rows: Sequence[ReleaseRow], failing: str, is_ir: bool = False, verbs: Verbs = _USUAL_VERBS
    ) -> None:
        self._verbs = {Verdict.OK: verbs.good, Verdict.SAME: verbs.bad, **_UNCLEAR}
        self._is_ir = is_ir
        self.fixed_in: str | None = None  # the original kernel compiles from this release on
        self.refused_by: str | None = None  # the newest release, if it turns the original kernel down on purpose
        self.unexplained: list[str] = []  # where the original fails for a reason that the rows do not give
        sentences: list[str] = []
        with contextlib.suppress(InvalidVersion):
            current, ordered = Version(Version(failing).public), sorted(rows, key=lambda row: Version(row.version))
            sentences += self._of_newer([row for row in ordered if Version(row.version) > current])
            older = [row for row in ordered if Version(row.version) < current]
            sentences += map(self._of_older, ([row for row in older if row.original is Verdict.OK] or older)[-1:])
        sentences = [sentence[0].upper() + sentence[1:] for sentence in sentences if sentence]
        self.text = " ".join([*sentences, *[LATE_IR] * is_ir]) if sentences else None

    def what_ran(self, row: ReleaseRow) -> str:
        own, whole = self._name(row), self._whole
        if row.reduced:
            return f"{own}; the reduced one {self._verbs[row.reduced]}"
        if row.original is None or own == whole:
            return own
        return f"{own} and {whole}" if row.original is row.outcome else f"{own}; {whole} {self._verbs[row.original]}"

    @property
    def _whole(self) -> str:
        return name_of(Subject.IR if self._is_ir else None, whole=True)

    def _name(self, row: ReleaseRow) -> str:
        if row.reduced or row.detail.endswith("the reduced one fails in another way)"):
            return self._whole
        return name_of(Subject.IR if self._is_ir else row.program)

    def _original(self, row: ReleaseRow) -> Verdict | None:
        return row.outcome if self._name(row) == self._whole else row.original

    def _of_newer(self, rows: list[ReleaseRow]) -> Iterator[str]:
        refusing = []
        while rows and not self._is_ir and (rows[-1].original_refused or (rows[-1].refused and not rows[-1].original)):
            refusing.append(rows.pop())
        compiling: list[ReleaseRow] = []
        while rows and (self._original(rows[-1]) or rows[-1].outcome) is Verdict.OK:
            compiling.insert(0, rows.pop())
        cured = next((row for row in compiling if self._original(row) is Verdict.OK), None)
        if cured and not self._is_ir:
            self.fixed_in = cured.version
            yield f"Fixed in {cured.version}: the original kernel {self._verbs[Verdict.OK]} there."
            yield from (self._fares(row) for row in compiling if row.outcome is not Verdict.OK)
        elif compiling:
            versions = " and with ".join(dict.fromkeys([compiling[0].version, compiling[-1].version]))
            untried = "" if self._is_ir else "; the original kernel was not tried there"
            yield f"{self._name(compiling[0])} {self._verbs[Verdict.OK]} with {versions}{untried}."
        if rows and (not compiling or (not cured and rows[-1].outcome is Verdict.OK)):
            yield self._fares(rows[-1])
        yield from map(self._refusal, refusing[:1])

    def _refusal(self, row: ReleaseRow) -> str:
        if self._original(row):
            self.refused_by = row.version
        if row.refused and row.detail:
            # The two may be refused for different reasons, and the row has only one.
            also = f" It refuses {self._whole} too." if row.original_refused else ""
            self.unexplained += [row.version] * row.original_refused
            return f"{row.version} refuses {self._name(row)} on purpose: {_quoted(row.detail)}.{also}"
        self.unexplained.append(row.version)
        return f"{row.version} refuses {self._whole if self._original(row) else self._name(row)} on purpose."

    def _of_older(self, row: ReleaseRow) -> str:
        if self._original(row) is Verdict.OK and row.outcome is Verdict.OK and not self._is_ir:
            return f"The original kernel {self._verbs[Verdict.OK]} with {row.version}, so this is a regression."
        return self._fares(row) if {row.outcome, row.original} & {Verdict.OK, Verdict.SAME} else ""

    def _fares(self, row: ReleaseRow) -> str:
        own, original = self._name(row), self._original(row)
        text = f"{self._verbs[row.outcome]} with {row.version}"
        if row.outcome in (Verdict.OTHER, Verdict.UNKNOWN) and row.detail:
            text += f" ({_quoted(row.detail)})"
        if original is Verdict.OTHER and own != self._whole:
            self.unexplained.append(row.version)
        if row.reduced:
            return f"{own} {text}, but the reduced one {self._verbs[row.reduced]} there."
        if original is None or own == self._whole:
            return f"{own} {text}."
        if original is row.outcome:
            return f"{own} {text}, and {'neither' if text.startswith('does not') else 'so'} does {self._whole}."
        return f"{own} {text}, but {self._whole} {self._verbs[original]} there."


def _quoted(detail: str) -> str:
    return "`" + detail.replace("`", "'") + "`"
