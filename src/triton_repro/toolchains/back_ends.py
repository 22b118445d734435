"""Hides the back ends of other Tritons.

Triton imports the `triton.backends` entry points of every distribution, also of one that it has displaced. Only the
first distribution of a name counts, so we put a *stub* before it: one of the same name, with fewer entry points.
"""

from __future__ import annotations

import functools
import importlib.metadata
from pathlib import Path

from triton_repro.system.cache import cache_root, digest, keep


def stubs_folder() -> Path:
    return cache_root() / "backend-stubs"


def hide_foreign_back_ends(folder: Path, search_path: list[str], *, plugins_too: bool) -> list[Path]:
    """Return the stubs to search after `folder`, so that its Triton meets only its own back ends, and plugins."""

    def stays(module: str) -> bool:
        if folder.joinpath(*module.split(".")).is_dir():
            return True
        is_a_plugin = not module.startswith("triton.")
        return is_a_plugin and not plugins_too

    stubs = []
    hidden = {path.name.partition("-")[0] for path in folder.glob("*.dist-info")}
    for distribution in _with_back_ends(tuple(search_path)):
        entries = distribution.entry_points.select(group="triton.backends")
        kept = [f"{entry.name} = {entry.value}" for entry in entries if stays(entry.value)]
        if len(kept) == len(entries):
            continue
        name = distribution.name.replace("-", "_")
        if name not in hidden:
            hidden.add(name)
            stubs.append(_write_stub(name, distribution, kept))
    return stubs


@functools.cache
def _with_back_ends(search_path: tuple[str, ...]) -> list[importlib.metadata.Distribution]:
    """List the distributions that add back ends to Triton. Every release that is opened asks this again."""
    distributions = importlib.metadata.distributions(path=list(search_path))
    return [each for each in distributions if each.entry_points.select(group="triton.backends")]


def _write_stub(name: str, distribution: importlib.metadata.Distribution, entry_points: list[str]) -> Path:
    stub = stubs_folder() / digest(name, distribution.version, entry_points)
    info = stub / f"{name}-0.dist-info"
    keep(info / "METADATA", f"Name: {distribution.name}\nVersion: {distribution.version}\n".encode())
    keep(info / "entry_points.txt", "\n".join(["[triton.backends]", *entry_points]).encode())
    return stub
