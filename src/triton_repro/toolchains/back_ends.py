"""Triton imports the `triton.backends` entry points of every distribution, also of one that it has displaced."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

from triton_repro.system.cache import cache_root, digest, keep


def hide_foreign_back_ends(folder: Path, search_path: list[str], *, plugins_too: bool) -> list[Path]:
    """Folders to search after `folder`, whose Triton then meets only the back ends that it has, and plugins.

    Only the first distribution of a name counts, so each of these folders holds a namesake with fewer entry points.
    """

    def stays(module: str) -> bool:
        return folder.joinpath(*module.split(".")).is_dir() or not (plugins_too or module.startswith("triton."))

    hiding, seen = [], {path.name.partition("-")[0] for path in folder.glob("*.dist-info")}
    for distribution in importlib.metadata.distributions(path=search_path):
        entries = distribution.entry_points.select(group="triton.backends")
        kept = [f"{entry.name} = {entry.value}" for entry in entries if stays(entry.value)]
        if len(kept) < len(entries) and (name := distribution.name.replace("-", "_")) not in seen:
            seen.add(name)
            info = cache_root() / "namesakes" / digest(name, distribution.version, kept) / f"{name}-0.dist-info"
            keep(info / "METADATA", f"Name: {distribution.name}\nVersion: {distribution.version}\n".encode())
            keep(info / "entry_points.txt", "\n".join(["[triton.backends]", *kept]).encode())
            hiding.append(info.parent)
    return hiding
