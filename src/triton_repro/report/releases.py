"""Words a table of releases. Each sentence names the program that ran, and says only what was seen.

Outcomes need not be monotonic, and the releases between two rows may not have been tried.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import Manifest, NightlyRow, ReleaseRow
from triton_repro.model.outcome import Subject
from triton_repro.model.words import Verbs

LATE_IR = (
    "Only IR was compiled, which skips the front end and the passes that made it, so a change in those cannot show. "
    "To test the kernel itself, give `repro` its script."
)
_MOST_NAMED = 4  # of the releases that were not tried
_NAMES = {Subject.ORIGINAL: "the original kernel", Subject.REDUCED: "the reduced kernel", Subject.IR: "this IR"}


def name_of(subject: Subject | None, *, whole: bool = False) -> str:
    """Name the program that ran or, with `whole`, the one that it was reduced from."""
    if whole:
        return "the unreduced IR" if subject is Subject.IR else _NAMES[Subject.ORIGINAL]
    return _NAMES[subject] if subject else "the bundle's case"


class Sentence(NamedTuple):
    text: str
    about: str | None = None  # the one release that it speaks of
    lacks_a_reason: bool = False  # the original fails there, and `text` does not say why
    is_of_untried: bool = False  # it names the releases that were left out
    is_of_the_fix: bool = False  # it says "Fixed in"


def paragraph(sentences: Sequence[Sentence]) -> str:
    """Join sentences. One that repeats its neighbour for another release is shortened."""
    texts: list[str] = []
    for before, sentence in zip([None, *sentences], sentences, strict=False):
        if before and before.text == sentence.text.replace(f" with {sentence.about}", f" with {before.about}"):
            texts.append(f"The same holds with {sentence.about}.")
        else:
            texts.append(sentence.text)
    return " ".join(texts)


@dataclass(frozen=True)
class ReleaseClaims:
    """What a table of releases supports."""

    sentences: Sequence[Sentence] = ()
    fixed_in: str | None = None  # the original kernel compiles from this release on
    gone_in: str | None = None  # the newest release, if what was tried there lacks the problem
    refused_by: str | None = None  # the newest release, if it turns the original kernel down on purpose
    was_a_crash_in: str | None = None  # an older release that crashes where this one has an error message
    newest_tried: str | None = None  # if that is newer than the failing one
    newest_untried: str | None = None  # if a release is known that is newer than all that were tried

    @property
    def text(self) -> str | None:
        return paragraph(self.sentences) or None

    @property
    def of_tried(self) -> list[Sentence]:
        return [each for each in self.sentences if not each.is_of_untried]

    @property
    def of_untried(self) -> str | None:
        """Name the releases that were left out between those that were tried."""
        return next((each.text for each in self.sentences if each.is_of_untried), None)

    @property
    def unexplained(self) -> list[str]:
        """Return the releases on which the original fails for a reason that `text` lacks."""
        return [each.about for each in self.sentences if each.about and each.lacks_a_reason]


@dataclass(frozen=True, kw_only=True)
class ReleaseWording:
    verbs: Verbs
    is_ir: bool = False
    is_an_error_message: bool = False  # the failure is one, and no crash
    known: Sequence[Version] = ()  # the releases that exist

    @classmethod
    def of(cls, manifest: Manifest, *, is_ir: bool = False) -> "ReleaseWording":
        failure = manifest.failure.loaded
        known = []
        for text in manifest.known_releases:
            with contextlib.suppress(InvalidVersion):
                known.append(Version(text))
        verbs = words_for(failure).verbs
        return cls(verbs=verbs, is_ir=is_ir, is_an_error_message=failure.is_a_clear_error, known=sorted(known))

    def claims(self, rows: Sequence[ReleaseRow], failing: str) -> ReleaseClaims:
        """Say what the releases after and before the `failing` one show."""
        try:
            current = Version(Version(failing).public)
            ordered = sorted(rows, key=lambda row: Version(row.version))
        except InvalidVersion:
            return ReleaseClaims()
        older = [row for row in ordered if Version(row.version) < current]
        newer = [row for row in ordered if Version(row.version) > current]
        return self._claims_around(current, older, newer)

    def _claims_around(self, current: Version, older: list[ReleaseRow], newer: list[ReleaseRow]) -> ReleaseClaims:
        answering, refusing = _split_off_end(newer, self._is_refusal)
        still_failing, compiling = _split_off_end(answering, self._compiles)
        cured = next((row for row in compiling if self._original(row) is Verdict.OK), None)
        fixed_in = cured.version if cured and not self.is_ir else None
        last_failing = Version(still_failing[-1].version) if still_failing else current
        skipped = self._untried(last_failing, Version(fixed_in), newer) if fixed_in else []

        sentences = self._of_compiling(compiling, fixed_in, may_be_earlier=bool(skipped))
        # The newest of the others is worth a sentence if it is the newest answer, or if its two kernels disagree.
        if still_failing and (not compiling or (not cured and still_failing[-1].outcome is Verdict.OK)):
            sentences.append(self._describe_row(still_failing[-1]))
        if refusing:
            sentences.append(self._describe_refusal(refusing[-1]))
        crashing = self._crash_before_the_message(older)
        if crashing:
            sentences.append(self._describe_old_crash(crashing, current))
        else:
            sentences += self._of_older(older)
            skipped = self._untried_since_it_worked(older, current) + skipped
        if skipped:
            sentences.append(_not_tried(skipped))
        return ReleaseClaims(
            sentences=self._finished(sentences),
            fixed_in=fixed_in,
            gone_in=compiling[-1].version if compiling else None,
            refused_by=refusing[-1].version if refusing and self._original(refusing[-1]) else None,
            was_a_crash_in=crashing.version if crashing else None,
            newest_tried=newer[-1].version if newer else None,
            newest_untried=self._newest_untried(newer, current),
        )

    def claims_beside_main(self, rows: Sequence[ReleaseRow]) -> ReleaseClaims:
        """Say only what the newest release shows. Its number does not tell whether it is older than a nightly."""
        return ReleaseClaims(self._finished([self._describe_row(row) for row in rows[-1:]]))

    def of_nightly(self, row: NightlyRow) -> str:
        """Say what a nightly shows of the main branch, and which commit that was."""
        sentences = [self._describe_refusal(row) if self._is_refusal(row) else self._describe_row(row)]
        date = f", from {row.date}" if row.date else ""
        sentences.append(Sentence(f"That is the nightly of commit {row.commit} on main{date}."))
        if row.outcome is Verdict.OK and not self.is_ir and self._original(row) is None:
            sentences.append(Sentence("The original kernel was not tried there."))
        return ReleaseClaims(self._finished(sentences)).text or ""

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

    def _finished(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        capitalized = [each._replace(text=each.text[0].upper() + each.text[1:]) for each in sentences]
        return [*capitalized, Sentence(LATE_IR)] if self.is_ir and sentences else capitalized

    def _untried(self, after: Version, before: Version, rows: Sequence[ReleaseRow]) -> list[Version]:
        tried = {Version(row.version) for row in rows}
        return [each for each in self.known if after < each < before and each not in tried]

    def _untried_since_it_worked(self, older: Sequence[ReleaseRow], current: Version) -> list[Version]:
        working = self._last_that_works(older)
        return self._untried(Version(working.version), current, older) if working else []

    def _newest_untried(self, newer: Sequence[ReleaseRow], current: Version) -> str | None:
        """Return the newest known release, if it is newer than all that were tried."""
        tried = Version(newer[-1].version) if newer else current
        return str(self.known[-1]) if self.known and self.known[-1] > tried else None

    def _of_compiling(
        self, rows: Sequence[ReleaseRow], fixed_in: str | None, *, may_be_earlier: bool
    ) -> list[Sentence]:
        """Word the newest releases, all of which lack the problem."""
        if fixed_in:
            when = f"{fixed_in} or earlier" if may_be_earlier else fixed_in
            where = f"with {fixed_in}" if may_be_earlier else "there"
            text = f"Fixed in {when}: the original kernel {self.verbs.good} {where}."
            fixed = Sentence(text, fixed_in, is_of_the_fix=True)
            return [fixed, *(self._describe_row(row) for row in rows if row.outcome is not Verdict.OK)]
        if not rows:
            return []
        versions = " and with ".join(dict.fromkeys([rows[0].version, rows[-1].version]))
        untried = "" if self.is_ir else "; the original kernel was not tried there"
        return [Sentence(f"{self._name(rows[0])} {self.verbs.good} with {versions}{untried}.")]

    def _last_that_works(self, rows: Sequence[ReleaseRow]) -> ReleaseRow | None:
        return next((row for row in reversed(rows) if self._original(row) is Verdict.OK), None)

    def _of_older(self, rows: Sequence[ReleaseRow]) -> list[Sentence]:
        """Word the last older release on which the original lacks the problem, or else the last of all."""
        if not rows:
            return []
        row = self._last_that_works(rows) or rows[-1]
        if self._original(row) is Verdict.OK and row.outcome is Verdict.OK and not self.is_ir:
            text = f"The original kernel {self.verbs.good} with {row.version}, so this is a regression."
            return [Sentence(text, row.version)]
        is_clear = {row.outcome, row.original} & {Verdict.OK, Verdict.SAME}
        return [self._describe_row(row)] if is_clear else []

    def _crash_before_the_message(self, older: Sequence[ReleaseRow]) -> ReleaseRow | None:
        """Return the last release without this error message, if the original crashes there."""
        without = [row for row in older if (self._original(row) or row.outcome) in (Verdict.OK, Verdict.OTHER)]
        return without[-1] if self.is_an_error_message and without and without[-1].original_crashed else None

    def _describe_old_crash(self, row: ReleaseRow, current: Version) -> Sentence:
        text = f"{row.version} crashes on {self._whole}, where {current} has an error message. That is a fix."
        return Sentence(text, row.version)

    def _describe_refusal(self, row: ReleaseRow) -> Sentence:
        if not (row.refused and row.detail):
            name = self._whole if self._original(row) else self._name(row)
            return Sentence(f"{row.version} refuses {name} on purpose.", row.version, lacks_a_reason=True)
        text = f"{row.version} refuses {self._name(row)} on purpose: {_quoted(row.detail)}."
        if row.original_refused:  # perhaps for another reason, and the row has only one
            return Sentence(f"{text} It refuses {self._whole} too.", row.version, lacks_a_reason=True)
        return Sentence(text, row.version)

    def _describe_row(self, row: ReleaseRow) -> Sentence:
        text = f"{self._name(row)} {self._verb(row.outcome)} with {row.version}"
        if row.outcome in (Verdict.OTHER, Verdict.UNKNOWN) and row.detail:
            text += f" ({_quoted(row.detail)})"
        if row.reduced:
            return Sentence(f"{text}, but the reduced one {self._verb(row.reduced)} there.", row.version)
        if row.original is None or self._is_of_whole(row):
            return Sentence(f"{text}.", row.version)
        if row.original is row.outcome:
            also = "neither" if row.outcome is self.verbs.negated else "so"
            text += f", and {also} does {self._whole}."
        else:
            text += f", but {self._whole} {self._verb(row.original)} there."
        return Sentence(text, row.version, lacks_a_reason=row.original is Verdict.OTHER)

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


def _not_tried(versions: Sequence[Version]) -> Sentence:
    *others, last = map(str, versions)
    if not others:
        text = f"Release {last} was not tried."
    elif len(versions) > _MOST_NAMED:
        text = f"The {len(versions)} releases from {others[0]} to {last} were not tried."
    else:
        text = f"Releases {', '.join(others)} and {last} were not tried."
    return Sentence(text, is_of_untried=True)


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
