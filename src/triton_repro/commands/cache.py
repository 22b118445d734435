"""What the cache holds, and making it smaller. Only folders of our own are touched: REPRO_CACHE_DIR may hold others."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from triton_repro.bisect.saved import journals_folder
from triton_repro.scan.store import results_folder
from triton_repro.system.cache import cache_root, disk_usage, last_used, remove_leftovers, remove_unless_locked
from triton_repro.toolchains.back_ends import stubs_folder
from triton_repro.toolchains.builds import BUILD_FOLDERS, builds_folder, prune_builds, read_build
from triton_repro.toolchains.checkout import checkouts_folder
from triton_repro.toolchains.nightly_cache import kept_nightlies, nightlies_folder, prune_nightlies
from triton_repro.toolchains.upstream import clones_folder

PARTS = ("builds", "checkouts", "releases", "nightlies", "clones", "progress", "originals", "backend-stubs", "scans")


@dataclass(frozen=True)
class Entry:
    part: str
    name: str
    detail: str
    size: int  # in bytes; a file that builds share counts for the most recent
    path: Path

    def to_json(self) -> dict[str, str | int]:
        return {"part": self.part, "name": self.name, "detail": self.detail, "bytes": self.size, "path": str(self.path)}


def contents() -> list[Entry]:
    """List what the cache holds, part by part, the most recently used first."""
    counted: set[int] = set()
    return [
        Entry(part, *_describe(part, folder), disk_usage(folder, counted), folder)
        for part in PARTS
        for folder in sorted(_folders(part), key=last_used, reverse=True)
    ]


def prune(parts: Collection[str], build_limit: int) -> int:
    """Remove these parts, and the oldest nightlies and builds down to `build_limit` bytes. Return the bytes freed."""
    before = sum(entry.size for entry in contents())
    wheels = [*cache_root().glob("releases/*/"), *nightlies_folder().glob("*/")]
    before += sum(map(remove_leftovers, [builds_folder(), checkouts_folder(), clones_folder(), *wheels]))
    prune_builds(build_limit)
    prune_nightlies(build_limit)
    for part in parts:
        folders = _folders(part)
        if part == "builds":  # what a bisect remembers came from its builds, which the user may no longer trust
            folders.append(journals_folder())
        for folder in folders:
            if folder.exists():
                remove_unless_locked(folder)
    return max(before - sum(entry.size for entry in contents()), 0)


def _folders(part: str) -> list[Path]:
    root = cache_root()
    found = {
        "builds": builds_folder().glob(BUILD_FOLDERS),
        "checkouts": checkouts_folder().glob("[0-9a-f]" * 12 + "-[0-9]*"),
        "releases": [*root.glob("releases/*/[!.]*==*"), *root.glob("releases/*/setuptools")],
        "nightlies": kept_nightlies(),
        "clones": clones_folder().glob("[0-9a-f]" * 12),
        "progress": [root / "progress", journals_folder()],
        "originals": [root / "originals", root / "side-finds"],
        "backend-stubs": [stubs_folder()],
        "scans": list(results_folder().glob("[0-9a-f]" * 20)),
    }
    return [folder for folder in found[part] if folder.is_dir()]


def _describe(part: str, folder: Path) -> tuple[str, str]:
    """Return the name of an entry, and a detail."""
    if part == "releases":
        return folder.name, folder.parent.name
    if part == "nightlies":
        return folder.name, folder.parent.name.rpartition("-")[0]
    if part != "builds":
        return folder.name, ""
    build = read_build(folder)
    if build is None:
        return folder.name[:10], "unfinished"
    return build.sha[:10], f"{build.error}; see {build.log}" if build.error else build.subject
