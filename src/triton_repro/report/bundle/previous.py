"""What a bundle knew, for the shrink that goes on from it.

This module decides what is still true. report/redact.py decides what may be told again.
"""

from __future__ import annotations

import ast
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.codec import Json
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.kinds import compare
from triton_repro.model.manifest import ConditionRow, ConfigRow, NightlyRow, ReleaseRow, Sizes, WorkaroundRow
from triton_repro.model.outcome import Subject
from triton_repro.model.python_text import parse_expression, parse_module
from triton_repro.model.shrunk import SideFind
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.report.bundle.zip_file import ASK_AGAIN

Row = TypeVar("Row", bound=ReleaseRow)


@dataclass(frozen=True)
class Inherited:
    """What an earlier bundle knew that holds for the new one. It has the earlier bundle's names."""

    size: Sizes = field(default_factory=Sizes)
    anonymized: bool = False
    programs: Mapping[str, str] = field(default_factory=dict)
    original_files: Mapping[str, bytes] = field(default_factory=dict)
    releases: Sequence[ReleaseRow] = ()
    nightlies: Sequence[NightlyRow] = ()
    bisect: Json | None = None
    workarounds: Sequence[WorkaroundRow] = ()
    autotune: Sequence[ConfigRow] = ()
    conditions: Sequence[ConditionRow] = ()
    side_finds: Sequence[SideFind] = ()
    showed_original: bool = False  # the earlier bundle held the original, so its words may quote that
    case_is_original: bool = False  # the case of both bundles is the unreduced one


@dataclass(frozen=True)
class PreviousBundle:
    bundle: Bundle

    @classmethod
    def read(cls, path: Path) -> PreviousBundle:
        """Read a bundle to reduce it. That takes more than to run it: our own Python must parse its kernel."""
        bundle = read_bundle(path)
        if isinstance(bundle.case, KernelCase) and (reason := _why_not_reducible(bundle.case)):
            raise ReproError(f"{path}: case.json is broken: {reason}.\n{ASK_AGAIN}")
        return cls(bundle)

    def with_heuristics(self, suspect: Suspect) -> Suspect:
        """Add what the bundle knows of the kernel's heuristics, which its case does not hold."""
        old = self.bundle.typed_manifest
        return replace(suspect, derived=old.derived, config_arguments=[row.derived for row in old.autotune])

    def original(self, finding: Finding, *, renamed: bool) -> Case | None:
        """Return the user's own case, if it is at hand and known to fail on this toolchain."""
        if self.bundle.typed_manifest.holds_original:
            return finding.case
        if renamed or not self._is_same_compile(finding):
            return None
        return self.bundle.find_original()

    def inherited_by(self, finding: Finding, reduced: Case) -> Inherited:
        """Return what still holds, now that `finding` has been reduced to `reduced`."""
        old = self.bundle.typed_manifest
        is_same_case = reduced.to_json() == self.bundle.case.to_json()
        inherited = Inherited(
            size=old.size,
            anonymized=old.anonymized,
            programs=old.programs or {},
            original_files={name: data for name, data in self.bundle.files.items() if name.startswith("original/")},
            showed_original=old.holds_original or self.bundle.original is not None,
            case_is_original=old.holds_original and is_same_case,
        )
        if not self._is_same_failure(finding):
            return inherited
        inherited = replace(
            inherited,
            releases=old.releases if is_same_case else self._rows_of_original(old.releases),
            nightlies=old.nightlies if is_same_case else self._rows_of_original(old.nightlies),
            bisect=self.bundle.manifest.get("bisect"),
        )
        if not self._is_same_compile(finding):
            return inherited
        return replace(
            inherited,
            workarounds=old.workarounds,
            autotune=old.autotune,
            conditions=old.conditions if is_same_case else (),
            side_finds=self._reduced_side_finds(),
        )

    def _rows_of_original(self, rows: Sequence[Row]) -> list[Row]:
        """Keep only what the original kernel showed. An earlier reduced case says nothing of a new one."""
        if not isinstance(self.bundle.case, KernelCase):
            return []
        kept = []
        for row in rows:
            alone = msgspec.structs.replace(
                row, program=Subject.ORIGINAL, original=None, reduced=None, original_refused=False
            )
            if self.bundle.typed_manifest.holds_original or row.is_of_original:
                kept.append(alone)
            elif row.original:
                kept.append(
                    msgspec.structs.replace(alone, outcome=row.original, detail="", refused=row.original_refused)
                )
        return kept

    def _reduced_side_finds(self) -> list[SideFind]:
        files = self.bundle.files
        return [
            SideFind(row.failure.loaded, files[row.script].decode(errors="replace"), reduced=True)
            for row in self.bundle.typed_manifest.side_finds
            if row.reduced and row.script in files
        ]

    def _is_same_failure(self, finding: Finding) -> bool:
        is_same_target = finding.case.target == self.bundle.case.target
        return is_same_target and compare(self.bundle.failure, finding.failure) is Verdict.SAME

    def _is_same_compile(self, finding: Finding) -> bool:
        return self._is_same_failure(finding) and self.bundle.typed_manifest.triton == finding.triton.stored


def _why_not_reducible(case: KernelCase) -> str | None:
    try:
        module = parse_module(case.source)
        for _, text in (*case.arguments, *case.options):
            parse_expression(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return f"its kernel is not valid Python {platform.python_version()}"
    functions = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
    return None if case.kernel in functions else "its source does not define the kernel"
