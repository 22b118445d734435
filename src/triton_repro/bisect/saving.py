"""Adds what was found to the bundle that it was found with."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton_repro.bundle.archive import Bundle, json_bytes, read_bundle, write_bundle
from triton_repro.errors import ReproError
from triton_repro.report.privacy import scrubbed
from triton_repro.report.render import rerender
from triton_repro.settings import Listener, Settings


def save_in_bundle(
    path: Path, used: Bundle, key: str, update: Callable[[Any], object], settings: Settings, listener: Listener
) -> Path | None:
    """`update` gets the manifest's earlier value. Gives the path, or says why nothing was saved."""
    try:
        bundle = read_bundle(path)  # hours may have passed
        if bundle.case != used.case:
            raise ReproError("it now holds another case")
        if settings.target and settings.target != bundle.case.target:
            raise ReproError(f"it is for {bundle.case.target}")
        manifest = {**bundle.manifest, key: scrubbed(update(bundle.manifest.get(key)))}
        write_bundle(path.resolve(), rerender({**bundle.files, "manifest.json": json_bytes(manifest)}))
    except (ReproError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.cause
        listener.say(f"The result is not saved in {path}: {reason}")
        return None
    return path
