"""Adds what a later command found to the bundle that it started from."""

import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from triton_repro.model.bisect import Bisected
from triton_repro.model.codec import Json, encode
from triton_repro.model.errors import ReproError
from triton_repro.model.evidence import merged_nightlies, merged_rows
from triton_repro.model.manifest import Manifest, NightlyRow, ReleaseRow
from triton_repro.report.bisect import with_summary
from triton_repro.report.bundle.archive import Bundle, is_bundle, read_bundle, write_bundle
from triton_repro.report.files import files_with
from triton_repro.report.redact import Privacy, redact
from triton_repro.runners.context import Context


def save_releases(path: Path, used: Bundle, rows: Sequence[ReleaseRow], context: Context) -> Path | None:
    """Add rows to the bundle's table of releases. Return the path, or say why nothing was saved."""
    privacy = Privacy(include_original=used.original is not None)
    redacted = [redact(row, privacy) for row in rows]
    return _save(path, used, lambda old: {"releases": encode(merged_rows(old.releases, redacted))}, context)


def save_nightly(path: Path, used: Bundle, row: NightlyRow, context: Context) -> Path | None:
    """Add a nightly's answer to the bundle. Return the path, or say why nothing was saved.

    People run bundles that are not their own, so one that we could not write back as it is stays untouched.
    """
    if reason := _why_untouchable(path):
        context.listener.say(f"The result is not saved in {path}: {reason}")
        return None
    redacted = redact(row, Privacy(include_original=used.original is not None))
    return _save(path, used, lambda old: {"nightlies": encode(merged_nightlies(old.nightlies, [redacted]))}, context)


def _why_untouchable(path: Path) -> str | None:
    if not (path.is_file() and is_bundle(path)):
        return "it is not a zip as `repro shrink` writes it"
    return None if path.stat().st_mode & stat.S_IWUSR else "it is read-only"


def save_bisect(path: Path, used: Bundle, bisected: Bisected, privacy: Privacy, context: Context) -> Path | None:
    """Put a bisect's result into the bundle. Return the path, or say why nothing was saved."""
    stored = with_summary(redact(bisected, privacy)).to_json()
    return _save(path, used, lambda _: {"bisect": stored}, context)


def _save(path: Path, used: Bundle, additions: Callable[[Manifest], Json], context: Context) -> Path | None:
    try:
        bundle = read_bundle(path)  # again, since hours may have passed
        _require_same_problem(bundle, used, context)
        write_bundle(path.resolve(), files_with(bundle, additions(bundle.typed_manifest)))
    except (ReproError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.cause
        context.listener.say(f"The result is not saved in {path}: {reason}")
        return None
    return path


def _require_same_problem(bundle: Bundle, used: Bundle, context: Context) -> None:
    if bundle.case != used.case:
        raise ReproError("it now holds another case")
    if used.original and bundle.original != used.original:
        raise ReproError("it no longer holds the original kernel, which the result may quote")
    if context.settings.target not in (None, bundle.case.target):
        raise ReproError(f"it is for {bundle.case.target}")
