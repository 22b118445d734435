"""Scratch folders and atomic writes."""

from __future__ import annotations

import atexit
import contextlib
import errno
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from triton_repro.system.guard import remove_folder
from triton_repro.system.processes import Guard

_LEAST_FREE = 1 << 20

_scratch_roots: dict[tuple[int, str], Path] = {}  # by process and parent folder
_scratch_lock = threading.Lock()


def new_scratch_folder(parent: str | None = None) -> Path:
    """Make a private folder that lasts at most as long as this process, even if that is killed."""
    parent = parent or tempfile.gettempdir()
    key = (os.getpid(), parent)
    with _scratch_lock:
        if key not in _scratch_roots:
            _scratch_roots[key] = _new_scratch_root(parent)
    return Path(tempfile.mkdtemp(dir=_scratch_roots[key]))


def _new_scratch_root(parent: str) -> Path:
    """Make a folder, and start the guard that removes it when this process ends."""
    root = tempfile.mkdtemp(prefix="triton-repro-", dir=parent)
    guard = Guard(["remove", root], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(guard.close)
    return Path(root)


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    folder = new_scratch_folder(parent)
    try:
        yield folder
    finally:
        remove_folder(str(folder))


def require_space(folder: Path) -> None:
    """Raise OSError if the disk of `folder` is full.

    A child then loses its output and its records without a word, and we would misread how it ended.
    """
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < _LEAST_FREE:  # some file systems report no size at all
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write a file so that an existing one is replaced only by a finished one, with the same permissions."""
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        with partial.open("wb") as file:
            with contextlib.suppress(OSError):  # there is none yet, or the file system has no permissions
                shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def is_as_written(path: Path, checksums: Collection[str]) -> bool:
    """Say whether `path` still holds what we wrote. An edited file is the user's, and so is a link."""
    try:
        return path.is_file() and not path.is_symlink() and checksum(path.read_bytes()) in checksums
    except OSError:
        return False


def read_tail(path: Path, limit: int = 64 * 1024) -> str:
    """Return the last `limit` bytes of a file, as text."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - limit))
        return file.read().decode(errors="replace")


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Make a hard link, or a copy where the file system allows none."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
