"""Words a table of releases. Each sentence names the program that ran, and says only what was seen.

Outcomes need not be monotonic, and the releases between two rows may not have been tried.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import NightlyRow, ReleaseRow
from triton_repro.model.outcome import Subject
from triton_repro.model.words import Verbs

LATE_IR = (
    "Only IR was compiled, which skips the front end and the passes that made it, so a change in those cannot show. "
    "To learn how the kernel fares, give `repro` its script."
)
_NAMES = {Subject.ORIGINAL: "the original kernel", Subject.REDUCED: "the reduced kernel", Subject.IR: "this IR"}


def name_of(subject: Subject | None, *, whole: bool = False) -> str:
    """Name the program that ran or, with `whole`, the one that it was reduced from."""
    if whole:
        return "the unreduced IR" if subject is Subject.IR else _NAMES[Subject.ORIGINAL]
    return _NAMES[subject] if subject else "the bundle's case"


@dataclass(frozen=True)
class ReleaseClaims:
    """What a table of releases supports."""

    text: str | None = None
    fixed_in: str | None = None  # the original kernel compiles from this release on
    refused_by: str | None = None  # the newest release, if it turns the original kernel down on purpose
    unexplained: Sequence[str] = ()  # the releases on which the original fails for a reason that `text` lacks


class _Sentence(NamedTuple):
    text: str
    unexplained: str | None = None  # the release, if the original fails there for a reason that `text` lacks


@dataclass(frozen=True, kw_only=True)
class ReleaseWording:
    verbs: Verbs
    is_ir: bool = False

    def claims(self, rows: Sequence[ReleaseRow], failing: str) -> ReleaseClaims:
        """Say what the releases after and before the `failing` one show."""
        try:
            current = Version(Version(failing).public)
            ordered = sorted(rows, key=lambda row: Version(row.version))
        except InvalidVersion:
            return ReleaseClaims()
        older = [row for row in ordered if Version(row.version) < current]
        newer = [row for row in ordered if Version(row.version) > current]
        newer, refusing = _split_off_end(newer, self._is_refusal)
        still_failing, compiling = _split_off_end(newer, self._compiles)
        cured = next((row for row in compiling if self._original(row) is Verdict.OK), None)
        fixed_in = cured.version if cured and not self.is_ir else None

        sentences = self._of_compiling(compiling, fixed_in)
        # The newest of the others is worth a sentence if it is the newest answer, or if its two kernels disagree.
        if still_failing and (not compiling or (not cured and still_failing[-1].outcome is Verdict.OK)):
            sentences.append(self._describe_row(still_failing[-1]))
        if refusing:
            sentences.append(self._describe_refusal(refusing[-1]))
        sentences += self._of_older(older)
        return ReleaseClaims(
            text=self._joined(sentences),
            fixed_in=fixed_in,
            refused_by=refusing[-1].version if refusing and self._original(refusing[-1]) else None,
            unexplained=[sentence.unexplained for sentence in sentences if sentence.unexplained],
        )

    def claims_beside_main(self, rows: Sequence[ReleaseRow]) -> ReleaseClaims:
        """Say only what the newest release shows. Its number does not tell whether it is older than a nightly."""
        sentences = [self._describe_row(row) for row in rows[-1:]]
        unexplained = [sentence.unexplained for sentence in sentences if sentence.unexplained]
        return ReleaseClaims(self._joined(sentences), unexplained=unexplained)

    def of_nightly(self, row: NightlyRow) -> str:
        """Say what a nightly shows of the main branch, and which commit that was."""
        sentences = [self._describe_refusal(row) if self._is_refusal(row) else self._describe_row(row)]
        date = f", from {row.date}" if row.date else ""
        sentences.append(_Sentence(f"That is the nightly of commit {row.commit} on main{date}."))
        if row.outcome is Verdict.OK and not self.is_ir and self._original(row) is None:
            sentences.append(_Sentence("The original kernel was not tried there."))
        return self._joined(sentences) or ""

    def what_ran(self, row: ReleaseRow) -> str:
        """Name the programs that a row speaks of."""
        name = self._name(row)
        if row.reduced:
            return f"{name}; the reduced one {self._verb(row.reduced)}"
        if row.original is None or self._is_of_whole(row):
            return name
        if row.original is row.outcome:
            return f"{name} and {self._whole}"
        return f"{name}; {self._whole} {self._verb(row.original)}"

    def _joined(self, sentences: Sequence[_Sentence]) -> str | None:
        if not sentences:
            return None
        texts = [sentence.text[0].upper() + sentence.text[1:] for sentence in sentences]
        if self.is_ir:
            texts.append(LATE_IR)
        return " ".join(texts)

    def _of_compiling(self, rows: Sequence[ReleaseRow], fixed_in: str | None) -> list[_Sentence]:
        """Word the newest releases, all of which lack the problem."""
        if fixed_in:
            fixed = _Sentence(f"Fixed in {fixed_in}: the original kernel {self.verbs.good} there.")
            return [fixed, *(self._describe_row(row) for row in rows if row.outcome is not Verdict.OK)]
        if not rows:
            return []
        versions = " and with ".join(dict.fromkeys([rows[0].version, rows[-1].version]))
        untried = "" if self.is_ir else "; the original kernel was not tried there"
        return [_Sentence(f"{self._name(rows[0])} {self.verbs.good} with {versions}{untried}.")]

    def _of_older(self, rows: Sequence[ReleaseRow]) -> list[_Sentence]:
        """Word the last older release on which the original lacks the problem, or else the last of all."""
        if not rows:
            return []
        row = next((row for row in reversed(rows) if row.original is Verdict.OK), rows[-1])
        if self._original(row) is Verdict.OK and row.outcome is Verdict.OK and not self.is_ir:
            return [_Sentence(f"The original kernel {self.verbs.good} with {row.version}, so this is a regression.")]
        is_clear = {row.outcome, row.original} & {Verdict.OK, Verdict.SAME}
        return [self._describe_row(row)] if is_clear else []

    def _describe_refusal(self, row: ReleaseRow) -> _Sentence:
        if not (row.refused and row.detail):
            name = self._whole if self._original(row) else self._name(row)
            return _Sentence(f"{row.version} refuses {name} on purpose.", row.version)
        text = f"{row.version} refuses {self._name(row)} on purpose: {_quoted(row.detail)}."
        if row.original_refused:  # perhaps for another reason, and the row has only one
            return _Sentence(f"{text} It refuses {self._whole} too.", row.version)
        return _Sentence(text)

    def _describe_row(self, row: ReleaseRow) -> _Sentence:
        text = f"{self._name(row)} {self._verb(row.outcome)} with {row.version}"
        if row.outcome in (Verdict.OTHER, Verdict.UNKNOWN) and row.detail:
            text += f" ({_quoted(row.detail)})"
        if row.reduced:
            return _Sentence(f"{text}, but the reduced one {self._verb(row.reduced)} there.")
        if row.original is None or self._is_of_whole(row):
            return _Sentence(f"{text}.")
        unexplained = row.version if row.original is Verdict.OTHER else None
        if row.original is row.outcome:
            also = "neither" if row.outcome is self.verbs.negated else "so"
            return _Sentence(f"{text}, and {also} does {self._whole}.", unexplained)
        return _Sentence(f"{text}, but {self._whole} {self._verb(row.original)} there.", unexplained)

    def _is_refusal(self, row: ReleaseRow) -> bool:
        return not self.is_ir and (row.original_refused or (row.refused and not row.original))

    def _compiles(self, row: ReleaseRow) -> bool:
        return (self._original(row) or row.outcome) is Verdict.OK

    def _is_of_whole(self, row: ReleaseRow) -> bool:
        """Return whether the row's outcome is that of the unreduced kernel or IR."""
        return row.reduced is not None if self.is_ir else row.is_of_original

    def _original(self, row: ReleaseRow) -> Verdict | None:
        return row.outcome if self._is_of_whole(row) else row.original

    @property
    def _whole(self) -> str:
        return name_of(Subject.IR if self.is_ir else None, whole=True)

    def _name(self, row: ReleaseRow) -> str:
        if self._is_of_whole(row):
            return self._whole
        return name_of(Subject.IR if self.is_ir else row.program)

    def _verb(self, verdict: Verdict) -> str:
        return {
            Verdict.OK: self.verbs.good,
            Verdict.SAME: self.verbs.bad,
            Verdict.OTHER: "fails in another way",
            Verdict.UNKNOWN: "gives no clear answer",
        }[verdict]


def _split_off_end(
    rows: list[ReleaseRow], belongs: Callable[[ReleaseRow], bool]
) -> tuple[list[ReleaseRow], list[ReleaseRow]]:
    """Split `rows` in two. The second part is the longest end in which every row `belongs`."""
    start = len(rows)
    while start > 0 and belongs(rows[start - 1]):
        start -= 1
    return rows[:start], rows[start:]


def _quoted(detail: str) -> str:
    return "`" + detail.replace("`", "'") + "`"
