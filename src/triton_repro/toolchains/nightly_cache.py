"""The nightlies in the cache. They share its limit with the builds, and go first, since they cost less to get again."""

from pathlib import Path

from triton_repro.system.cache import cache_root, disk_usage, last_used, remove_unless_locked
from triton_repro.toolchains.builds import builds_folder


def nightlies_folder() -> Path:
    """Return the folder that has a subfolder for each pair of index and Python version."""
    return cache_root() / "nightlies"


def kept_nightlies() -> list[Path]:
    return list(nightlies_folder().glob("*/triton==*"))


def prune_nightlies(limit: int) -> None:
    """Remove the least recently used nightlies until the rest, with the builds, fit in `limit` bytes."""
    nightlies = sorted(kept_nightlies(), key=last_used, reverse=True)
    if not nightlies:
        return
    counted: set[int] = set()
    total = disk_usage(builds_folder(), counted)
    for folder in nightlies:
        total += disk_usage(folder, counted)
        if total > limit:
            remove_unless_locked(folder)
