"""Turns what a release answered into a row of a bundle's table of releases."""

import itertools
from collections.abc import Iterable

import msgspec
from packaging.version import InvalidVersion, Version

from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import NightlyRow, ReleaseRow
from triton_repro.model.outcome import Evidence, Outcome, Subject
from triton_repro.model.toolchain import MainCommit

_DETAIL_LIMIT = 200


def outcome_text(outcome: Outcome, success: str) -> str:
    """Say in one line how a run ended. `success` is the line for one that passed."""
    failure = outcome.failure
    if failure is None:
        return outcome.unknown or success
    text = words_for(failure).in_one_line
    if failure.frame and not failure.message:
        text += f": in {failure.frame}"
    return text if len(text) <= _DETAIL_LIMIT else text[: _DETAIL_LIMIT - 3] + "..."


def evidence_text(evidence: Evidence) -> str:
    """Say in one line how the deciding run ended, and whether that was the original's."""
    outcome = evidence.decisive.outcome
    text = outcome_text(outcome, evidence.success)
    if outcome.remark:
        text += f" ({outcome.remark})"
    if evidence.original_stands_in:
        whole = "the unreduced IR" if evidence.subject is Subject.IR else "the original kernel"
        text += f" ({whole}; the reduced one fails in another way)"
    return text


def release_row(version: str, evidence: Evidence) -> ReleaseRow:
    answer = evidence.decisive
    stands_in = evidence.original_stands_in
    of_original = evidence.answer if evidence.subject is Subject.ORIGINAL else evidence.of_original
    return ReleaseRow(
        version,
        answer.verdict,
        evidence_text(evidence),
        refused=answer.is_a_refusal,
        program=Subject.ORIGINAL if stands_in and evidence.subject is Subject.REDUCED else evidence.subject,
        original=evidence.of_original.verdict if evidence.of_original else None,
        reduced=evidence.answer.verdict if stands_in else None,
        original_refused=bool(evidence.of_original and evidence.of_original.is_a_refusal),
        original_crashed=bool(of_original and of_original.is_a_crash),
    )


def nightly_row(commit: MainCommit, evidence: Evidence) -> NightlyRow:
    row = release_row(commit.nightly, evidence)
    return NightlyRow(**msgspec.structs.asdict(row), commit=commit.hash, date=commit.date)


def merged_nightlies(*tables: Iterable[NightlyRow]) -> list[NightlyRow]:
    """Join tables into one, oldest commit first. A later table's row takes the place of an earlier one's."""
    rows = {row.version: row for row in itertools.chain(*tables)}
    return sorted(rows.values(), key=lambda row: row.date or "")


def merged_rows(*tables: Iterable[ReleaseRow]) -> list[ReleaseRow]:
    """Join tables into one, oldest release first. A later table's row takes the place of an earlier one's."""
    rows: dict[Version, ReleaseRow] = {}
    for row in itertools.chain(*tables):
        try:
            version = Version(row.version)
        except InvalidVersion:
            continue
        rows[version] = _with_answer_of_original(row, rows.get(version))
    return [rows[version] for version in sorted(rows)]


def _with_answer_of_original(new: ReleaseRow, old: ReleaseRow | None) -> ReleaseRow:
    """Keep what the original showed, if only the old row ran it."""
    if old is None or new.original or new.program is Subject.ORIGINAL:
        return new
    new = msgspec.structs.replace(new, original_crashed=old.original_crashed)
    if old.program is Subject.ORIGINAL:
        return msgspec.structs.replace(new, original=old.outcome, original_refused=old.refused)
    return msgspec.structs.replace(new, original=old.original, original_refused=old.original_refused)
