"""What the launcher needs of Linux, and Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os
import re
from typing import NamedTuple

_LIBC = ctypes.CDLL(None, use_errno=True)


class Mount(NamedTuple):
    file_system: str  # such as ext4
    options: list[str]  # such as ro and nosuid


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    result: int = getattr(_LIBC, function)(*map(_for_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def _for_c(argument: int | str | bytes | None) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument


def read_mounts() -> dict[str, Mount]:
    """Return the mounts by their paths. Of several at one path, the last hides the others."""
    mounts = {}
    with open("/proc/self/mountinfo", "rb") as file:
        for line in file:
            fields = line.split(b" ")
            path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), fields[4])
            file_system = fields[fields.index(b"-") + 1]
            mounts[os.fsdecode(path)] = Mount(os.fsdecode(file_system), fields[5].decode().split(","))
    return mounts


def mount_of(path: str, mounts: dict[str, Mount]) -> Mount:
    """Return the mount that holds `path`, which is absolute and has no symbolic links."""
    while path not in mounts:
        if path == "/":
            raise OSError(0, "the root folder is not a mount")
        path = os.path.dirname(path)
    return mounts[path]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
