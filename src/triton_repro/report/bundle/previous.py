"""What a bundle knew, for the shrink that goes on from it."""

from __future__ import annotations

import ast
import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.codec import Json
from triton_repro.model.errors import ReproError
from triton_repro.model.evidence import merged_rows
from triton_repro.model.failure import StoredFailure, Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.kinds import compare
from triton_repro.model.manifest import Manifest, ReleaseRow, SideFindRow
from triton_repro.model.outcome import Subject
from triton_repro.report.bundle.archive import ASK_AGAIN, Bundle, read_bundle

_WITHOUT_NAMES = ("option", "keyword", "environment", "dtype", "program")


@dataclass(frozen=True)
class PreviousBundle:
    bundle: Bundle

    @classmethod
    def read(cls, path: Path) -> PreviousBundle:
        """To run a kernel, only the Python that compiles it need understand it. To reduce it, ours must."""
        bundle = read_bundle(path)
        if isinstance(case := bundle.case, KernelCase):
            try:
                functions = [node.name for node in ast.parse(case.source).body if isinstance(node, ast.FunctionDef)]
                for _, text in (*case.arguments, *case.options):
                    ast.parse(text, mode="eval")
                reason = None if case.kernel in functions else "its source does not define the kernel"
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                reason = f"its kernel is not valid Python {platform.python_version()}"
            if reason:
                raise ReproError(f"{path}: case.json is broken: {reason}.\n{ASK_AGAIN}")
        return cls(bundle)

    def with_heuristics(self, suspect: Suspect) -> Suspect:
        known = self.bundle.known
        return replace(suspect, derived=known.derived, config_arguments=[row.derived for row in known.autotune])

    def original(self, finding: Finding, *, renamed: bool) -> Case | None:
        """The user's own case, if it is at hand and known to fail on this toolchain."""
        if self.bundle.known.holds_original:
            return finding.case
        return self.bundle.find_original() if self._is_same_compile(finding) and not renamed else None

    def add_to(self, manifest: Manifest, files: dict[str, bytes], finding: Finding, *, renamed: bool) -> None:
        """Fills in what the new run could not learn again, as far as it still holds."""
        old = self.bundle.known
        manifest.anonymized |= old.anonymized
        for unit in manifest.size.__struct_fields__:
            if (sizes := getattr(manifest.size, unit)) and (before := getattr(old.size, unit)):
                setattr(manifest.size, unit, (before[0], sizes[1]))
        if not self._is_same_failure(finding):
            return
        rows = list(self._release_rows(files, renamed=renamed))
        manifest.releases = merged_rows(rows, manifest.releases)
        if self._is_same_compile(finding):
            workarounds = [
                row for row in old.workarounds if not renamed or (row.where in _WITHOUT_NAMES and not row.remove)
            ]
            manifest.workarounds = manifest.workarounds or workarounds
            if not renamed:
                self._add_named(manifest, files)

    def bisect(self, files: dict[str, bytes], finding: Finding, *, renamed: bool) -> Json | None:
        """Its diff, its steps and the failures in its summary may quote the old names, or the original."""
        old, found = self.bundle.known, self.bundle.manifest.get("bisect") if self._is_same_failure(finding) else None
        had_original = self.bundle.original or (old.holds_original and not self._is_unchanged(files))
        if not (found and old.bisect and (renamed or (had_original and "original/case.json" not in files))):
            return found
        quoted = [step.detail for step in old.bisect.steps if step.detail and step.outcome is not Verdict.OK]
        summary = [line for line in old.bisect.summary if not any(text in line for text in ("original", *quoted))]
        return {**found, "first_difference": None, "steps": [], "summary": summary}

    def _release_rows(self, files: dict[str, bytes], *, renamed: bool) -> Iterator[ReleaseRow]:
        """An earlier reduced case says nothing of a new one, and a failure may quote what is now left out."""
        old, is_kernel = self.bundle.known, isinstance(self.bundle.case, KernelCase)
        is_public = "original/case.json" in files and not renamed
        for row in old.releases:
            stood_in = row.reduced is not None or row.detail.endswith("the reduced one fails in another way)")
            if self._is_unchanged(files):
                yield msgspec.structs.replace(row, detail="") if stood_in and not is_public else row
            elif is_kernel and (old.holds_original or stood_in or row.program is Subject.ORIGINAL):
                yield ReleaseRow(row.version, row.outcome, row.detail * is_public, row.refused, Subject.ORIGINAL)
            elif is_kernel and row.original:
                yield ReleaseRow(row.version, row.original, "", row.original_refused, Subject.ORIGINAL)

    def _is_unchanged(self, files: dict[str, bytes]) -> bool:
        return files["case.json"] == self.bundle.files["case.json"]

    def _add_named(self, manifest: Manifest, files: dict[str, bytes]) -> None:
        old = self.bundle.known
        if not any(row.outcome for row in manifest.autotune):
            manifest.autotune = old.autotune
        if not manifest.conditions and self._is_unchanged(files):
            manifest.conditions = old.conditions
        known = [find.failure for find in manifest.side_finds]
        for find in old.side_finds:
            if find.reduced and find.failure not in known and find.script in self.bundle.files:
                add_side_find(manifest, files, self.bundle.files[find.script], True, find.failure)

    def _is_same_failure(self, finding: Finding) -> bool:
        same_target = finding.case.target == self.bundle.case.target
        return same_target and compare(self.bundle.failure, finding.failure) is Verdict.SAME

    def _is_same_compile(self, finding: Finding) -> bool:
        return self._is_same_failure(finding) and self.bundle.known.triton == finding.triton.stored


def add_side_find(
    manifest: Manifest, files: dict[str, bytes], script: bytes, reduced: bool, failure: StoredFailure
) -> None:
    name = f"side-finds/{len(manifest.side_finds) + 1}.py"
    files[name] = script
    manifest.side_finds = [*manifest.side_finds, SideFindRow(script=name, reduced=reduced, failure=failure)]
