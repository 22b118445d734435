"""Copies of folders and files that a plain user's overlay could not change otherwise.

An overlay copies a file, and each folder above it, before it changes the file. In a user namespace that fails for
whatever has another owner or group, as in a team's project folder. So we make copies that the user owns beforehand,
and lay them over the originals. A whole disk cannot be searched, so this covers the places where writes are likely.
Elsewhere such a write is refused.
"""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shutil
import stat
import time

_MOST_ENTRIES = 2000  # that are looked at
_MOST_SECONDS = 0.5  # for that, on a slow network disk
_MOST_BYTES = 32 << 20  # that are copied, into memory


def find_foreign(folders: list[str], command: list[str]) -> list[str]:
    """List what has another owner or group, in and above `folders` and above each path that the program is given."""
    words = [word for text in [*command, *os.environ.values()] for word in re.split(r"[\s=:]", text)]
    named = [word for word in words if word.startswith(("/", "../"))]
    paths: dict[str, None] = {}
    for path in [*folders, "/tmp", "/var/tmp", *named[:_MOST_ENTRIES]]:
        paths.update(dict.fromkeys(_with_parents(os.path.realpath(path))))
    paths.update(dict.fromkeys(_nearest_entries(folders)))
    return [path for path in paths if _is_foreign(path)]


def _with_parents(path: str) -> list[str]:
    return [] if path == "/" else [*_with_parents(os.path.dirname(path)), path]


def _nearest_entries(folders: list[str]) -> list[str]:
    """List what is in `folders`, level by level. A link counts as its target."""
    found: list[str] = []
    waiting = collections.deque(folders)
    deadline = time.monotonic() + _MOST_SECONDS
    while waiting and time.monotonic() < deadline:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if len(found) >= _MOST_ENTRIES:
                    return found
                found += _with_parents(os.path.realpath(entry.path)) if entry.is_symlink() else [entry.path]
                if entry.is_dir():
                    waiting.append(found[-1])
    return found


def _is_foreign(path: str) -> bool:
    try:
        facts = os.lstat(path)
    except OSError:
        return False
    return (facts.st_uid, facts.st_gid) != (os.geteuid(), os.getegid())


class StandIns:
    """A tree of copies, each under its original's whole path."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._bytes_left = _MOST_BYTES
        os.mkdir(root)

    def path_of(self, original: str) -> str:
        return self._root + original

    def add(self, original: str) -> bool:
        """Make an empty copy of a folder, or a whole copy of a file that may be written. Return whether one exists."""
        copy = self.path_of(original)
        if os.path.lexists(copy):
            return True
        try:
            facts = os.lstat(original)
            is_folder = stat.S_ISDIR(facts.st_mode)
            if not (is_folder or self._can_copy(original, facts)) or not self.add(os.path.dirname(original)):
                return False
            if is_folder:
                os.mkdir(copy)
            else:
                shutil.copyfile(original, copy)
                self._bytes_left -= facts.st_size
        except (FileNotFoundError, PermissionError):
            return False
        copy_attributes(original, facts, copy)
        return True

    def _can_copy(self, original: str, facts: os.stat_result) -> bool:
        is_small = stat.S_ISREG(facts.st_mode) and facts.st_size <= self._bytes_left
        return is_small and os.access(original, os.R_OK | os.W_OK)


def copy_attributes(original: str, facts: os.stat_result, copy: str) -> None:
    """Let the user do with `copy` just what they may do with `original`, also where it cannot have the same owner."""
    mode = stat.S_IMODE(facts.st_mode)
    if os.geteuid() == 0:
        with contextlib.suppress(OSError):  # a container's root may not know that owner
            os.chown(copy, facts.st_uid, facts.st_gid)
    else:
        mode &= ~stat.S_IRWXU
        for access, bit in ((os.R_OK, stat.S_IRUSR), (os.W_OK, stat.S_IWUSR), (os.X_OK, stat.S_IXUSR)):
            if os.access(original, access):
                mode |= bit
    os.chmod(copy, mode)
    os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))
