"""Decides what a bundle may hold. It works on data, and every file of a bundle is made from what it returns.

The case itself is cleaned of names and paths before its reduction, since the text that ships must be verified.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar, overload

import msgspec

from triton_repro.model.bisect import Bisected, Note, OriginalNotBisected, OriginalUnclear, Step
from triton_repro.model.codec import Json
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import Manifest, ReleaseRow, WorkaroundRow
from triton_repro.model.outcome import Answer, Evidence
from triton_repro.model.shrunk import SideFind
from triton_repro.report.bundle.previous import Inherited
from triton_repro.report.contents import Contents, Original
from triton_repro.report.privacy import without_paths_in

Row = TypeVar("Row", bound=ReleaseRow)

_REASON_LEFT_OUT = "the reason is left out, since it may quote the kernel"
_DETAIL_LEFT_OUT = {
    Verdict.SAME: "the same failure",
    Verdict.OTHER: "another failure, whose words are left out with the original kernel",
    Verdict.UNKNOWN: "no answer, for a reason that is left out with the original kernel",
}
_PLACES_WITHOUT_NAMES = ("option", "keyword", "environment", "dtype", "cast", "program")  # of a workaround
_VERSION_AT_THE_END = re.compile(r" [\d.]+$")


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """What the user has allowed."""

    include_original: bool = False
    anonymize: bool = False


@overload
def redact(result: Contents, privacy: Privacy) -> Contents: ...
@overload
def redact(result: Evidence, privacy: Privacy) -> Evidence: ...
@overload
def redact(result: Bisected, privacy: Privacy) -> Bisected: ...
@overload
def redact(result: Row, privacy: Privacy) -> Row: ...
def redact(result: Contents | Evidence | Bisected | ReleaseRow, privacy: Privacy) -> object:
    """Return `result` without paths, and without what `privacy` keeps out of a bundle."""
    match result:
        case Contents():
            return _contents(result, privacy)
        case Evidence():
            return _evidence(result, privacy)
        case Bisected():
            return _bisected(result, privacy)
        case ReleaseRow():
            return without_paths_in(result)  # the Evidence that it was made from has been here


def _contents(contents: Contents, privacy: Privacy) -> Contents:
    original = _original(contents.original, privacy)
    # Built field by field, so that a new field stays out of bundles until it is named here.
    return Contents(
        manifest=_manifest(contents.manifest, privacy),
        case=contents.case,
        script=contents.script,
        regression_test=contents.regression_test,
        extra_files=without_paths_in(contents.extra_files),
        ir_files=without_paths_in(contents.ir_files),
        original=original,
        side_finds=[_side_find(find) for find in contents.side_finds if find.reduced or privacy.include_original],
        releases={version: _evidence(evidence, privacy) for version, evidence in contents.releases.items()},
        inherited=_inherited(contents.inherited, replace(privacy, include_original=original is not None)),
    )


def _original(original: Original | None, privacy: Privacy) -> Original | None:
    if original is None or not privacy.include_original:
        return None
    return replace(original, ir_files=without_paths_in(original.ir_files))


def _side_find(find: SideFind) -> SideFind:
    return replace(find, failure=without_paths_in(find.failure))


def _manifest(manifest: Manifest, privacy: Privacy) -> Manifest:
    problems = [problem for problem in manifest.problems if not problem.private]
    programs = manifest.programs
    if privacy.anonymize:  # the user names their packages and programs too
        problems = []
        programs = programs and _unnamed_programs(programs)
    return without_paths_in(msgspec.structs.replace(manifest, problems=problems, programs=programs))


def _unnamed_programs(programs: Mapping[str, str]) -> dict[str, str]:
    """Keep only the version of each program: `my-ptxas 12.4` becomes `ptxas 12.4`."""
    unnamed = {}
    for variable, program in programs.items():
        name = "ptxas" if "PTXAS" in variable else "a program"
        version = _VERSION_AT_THE_END.search(program)
        unnamed[variable] = name + version[0] if version else name
    return unnamed


def _evidence(evidence: Evidence, privacy: Privacy) -> Evidence:
    if evidence.answer_is_of_original and not privacy.include_original:
        evidence = replace(evidence, answer=_without_message(evidence.answer))
    if evidence.of_original and not privacy.include_original:
        evidence = replace(evidence, of_original=_without_message(evidence.of_original))
    return without_paths_in(evidence)


def _without_message(answer: Answer) -> Answer:
    """Drop what the compiler said, since it may quote the kernel. The kind of failure and its place in Triton stay."""
    outcome = answer.outcome
    if failure := outcome.failure:
        bare = replace(failure, message="", reason="", further_lines="", line=None, blames_kernel=failure.is_deliberate)
        outcome = replace(outcome, failure=bare)
    if outcome.unknown:
        outcome = replace(outcome, unknown=outcome.bare_reason or _REASON_LEFT_OUT)
    return replace(answer, outcome=outcome)


def _bisected(bisected: Bisected, privacy: Privacy) -> Bisected:
    """Drop what may quote the original kernel: the messages of its failures, and the output of its passes."""
    if not privacy.include_original:
        result = replace(
            bisected.result,
            steps=[_step_without_quotes(step) for step in bisected.result.steps],
            first_difference=None if bisected.on_original else bisected.result.first_difference,
        )
        bisected = replace(bisected, result=result, notes=[_note_without_quotes(note) for note in bisected.notes])
    return without_paths_in(bisected)


def _step_without_quotes(step: Step) -> Step:
    if step.of_original and step.verdict in _DETAIL_LEFT_OUT:
        return replace(step, detail=_DETAIL_LEFT_OUT[step.verdict])
    return step


def _note_without_quotes(note: Note) -> Note:
    if isinstance(note, OriginalNotBisected | OriginalUnclear) and note.step:
        return replace(note, step=_step_without_quotes(note.step))
    return note


def _inherited(inherited: Inherited, privacy: Privacy) -> Inherited:
    """Drop what an earlier bundle held, and the new one must not."""
    if privacy.anonymize:
        inherited = _without_old_names(inherited)
    elif not privacy.include_original:
        inherited = _without_original(inherited)
    side_finds = [_side_find(find) for find in inherited.side_finds]
    return replace(without_paths_in(inherited), side_finds=side_finds)


def _without_old_names(inherited: Inherited) -> Inherited:
    inherited = _without_original(inherited)
    return replace(
        inherited,
        programs=_unnamed_programs(inherited.programs),
        bisect=_bisect_without_quotes(inherited.bisect),
        workarounds=[row for row in inherited.workarounds if not _names_the_users_code(row)],
        autotune=(),
        conditions=(),
        side_finds=(),
    )


def _without_original(inherited: Inherited) -> Inherited:
    inherited = replace(inherited, original_files={})
    if inherited.case_is_original:  # the new bundle shows it anyway
        return inherited
    return replace(
        inherited,
        releases=[_row_without_quotes(row) for row in inherited.releases],
        nightlies=[_row_without_quotes(row) for row in inherited.nightlies],
        bisect=_bisect_without_quotes(inherited.bisect) if inherited.showed_original else inherited.bisect,
    )


def _names_the_users_code(row: WorkaroundRow) -> bool:
    return row.where not in _PLACES_WITHOUT_NAMES or bool(row.remove)


def _row_without_quotes(row: Row) -> Row:
    return msgspec.structs.replace(row, detail="") if row.is_of_original else row


def _bisect_without_quotes(bisect: Json | None) -> Json | None:
    """Drop all of a stored bisect that may quote a kernel. The rest is worded anew."""
    if not bisect:
        return None
    return {**bisect, "first_difference": None, "steps": [], "summary": []}
