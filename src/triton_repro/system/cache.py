"""The cache, which several runs share: its place, its locks, its records, and removing from it safely."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from triton_repro.system.files import write_atomically

T = TypeVar("T")

_PARTIAL = ".partial-"


def cache_root() -> Path:
    chosen = os.environ.get("REPRO_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("triton-repro")


def digest(*key: object, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:length]


def read_record(path: Path, parse: Callable[[Any], T]) -> T | None:
    """Read a JSON record. Return None if it is missing or damaged, which costs only the time to make it again."""
    try:
        return parse(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


def keep(path: Path, data: bytes) -> bool:
    """Write a file into the cache, and return whether that worked.

    Its folder is private, since records hold the user's source.
    """
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, data, durable=False)
    except OSError:
        return False
    return True


class Lock(contextlib.AbstractContextManager["Lock"]):
    """The lock that all runs have for one folder. It starts free, and is given up when the `with` block is left.

    Taking it is one system call. `filelock` would wrap that in a loop that polls, and import asyncio in every command.
    """

    def __init__(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._file = lock_file(folder).open("a+")  # on NFS, a shared lock needs the right to read

    def share(self) -> None:
        """Wait until no other run changes the folder, and keep it so. Others may still read it."""
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def take(self, *, wait: bool = True) -> bool:
        """Keep all other runs from the folder. Return False if one has it and we are not to wait."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def __exit__(self, *_: object) -> None:
        self._file.close()


@contextlib.contextmanager
def lock(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Keep other runs from using or removing `folder`. Yield False if one has it and we are not to wait."""
    with Lock(folder) as hold:
        yield hold.take(wait=wait)


def lock_file(folder: Path) -> Path:
    return folder.with_name(f".lock-{folder.name}")


def remove_unless_locked(folder: Path) -> None:
    with lock(folder, wait=False) as ours:
        if ours:
            discard(folder)


def partial_of(folder: Path) -> Path:
    """Return where `folder` is while it is made or removed, so that a killed run leaves no half under its name."""
    return folder.with_name(_PARTIAL + folder.name)


@contextlib.contextmanager
def being_made(folder: Path) -> Iterator[Path]:
    """Yield the path at which to make `folder`, which gets its name only if the block succeeds. Hold its lock.

    The path's parent is for temporary files, and is removed.
    """
    partial = partial_of(folder)
    shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
    partial.mkdir()
    try:
        yield partial / "new"
        (partial / "new").rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_leftovers(parent: Path) -> int:
    """Remove what killed runs left in `parent`, and return the bytes freed."""
    freed = 0
    for partial in parent.glob(f"{_PARTIAL}*"):
        with lock(parent / partial.name.removeprefix(_PARTIAL), wait=False) as ours:
            if ours:
                freed += disk_usage(partial, set())
                shutil.rmtree(partial, ignore_errors=True)
    return freed


def discard(folder: Path) -> None:
    """Remove `folder`, so that no other run sees a half of it."""
    aside = partial_of(folder)
    shutil.rmtree(aside, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        folder.rename(aside)
    shutil.rmtree(aside, ignore_errors=True)


def disk_usage(folder: Path, counted: set[int]) -> int:
    """Return the bytes of the files under `folder` whose inodes are not in `counted`, and add those to it.

    Builds share files through hard links, which would otherwise count twice.
    """
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                facts = os.lstat(os.path.join(parent, name))
                if facts.st_ino not in counted:
                    counted.add(facts.st_ino)
                    total += facts.st_size
    return total


def last_used(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:  # another run has just removed it
        return 0.0
