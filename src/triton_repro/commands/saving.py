"""Adds what a later command found to the bundle that it started from."""

from collections.abc import Callable
from pathlib import Path

from triton_repro.model.codec import encode
from triton_repro.model.errors import ReproError
from triton_repro.model.manifest import Manifest
from triton_repro.report.bundle.archive import Bundle, read_bundle, write_bundle
from triton_repro.report.files import files_with
from triton_repro.report.privacy import without_paths_in
from triton_repro.runners.context import Context


def save_in_bundle(
    path: Path, used: Bundle, key: str, update: Callable[[Manifest], object], context: Context
) -> Path | None:
    """Set `key` in the manifest. Return the path, or say why nothing was saved."""
    try:
        bundle = read_bundle(path)  # hours may have passed
        if bundle.case != used.case:
            raise ReproError("it now holds another case")
        if context.settings.target not in (None, bundle.case.target):
            raise ReproError(f"it is for {bundle.case.target}")
        value = without_paths_in(encode(update(bundle.typed_manifest)))
        write_bundle(path.resolve(), files_with(bundle, {key: value}))
    except (ReproError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.cause
        context.listener.say(f"The result is not saved in {path}: {reason}")
        return None
    return path
