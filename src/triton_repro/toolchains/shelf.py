"""Folders in the cache that several runs share: naming, claiming, measuring and removing them."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_PARTIAL = ".partial-"


def digest(*key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]


@contextlib.contextmanager
def claim(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Keeps other runs from using or removing `folder`. Gives False if one has it and we are not to wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock_of(folder).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def lock_of(folder: Path) -> Path:
    return folder.with_name(f".lock-{folder.name}")


def remove_unless_claimed(folder: Path) -> None:
    with claim(folder, wait=False) as ours:
        if ours:
            discard(folder)


def partial_of(folder: Path) -> Path:
    """Where `folder` is while it is being made or removed, so that a killed run leaves no half of it under its name."""
    return folder.with_name(_PARTIAL + folder.name)


def remove_leftovers(parent: Path) -> int:
    """What killed runs left in `parent`. Gives the bytes freed."""
    freed = 0
    for partial in parent.glob(f"{_PARTIAL}*"):
        with claim(parent / partial.name.removeprefix(_PARTIAL), wait=False) as ours:
            if ours:
                freed += disk_usage(partial, set())
                shutil.rmtree(partial, ignore_errors=True)
    return freed


def discard(folder: Path) -> None:
    aside = partial_of(folder)
    shutil.rmtree(aside, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        folder.rename(aside)
    shutil.rmtree(aside, ignore_errors=True)


def disk_usage(folder: Path, counted: set[int]) -> int:
    """In bytes. Builds share files through hard links, so an inode in `counted` is left out; the others are added."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                facts = os.lstat(os.path.join(parent, name))
                if facts.st_ino not in counted:
                    counted.add(facts.st_ino)
                    total += facts.st_size
    return total
