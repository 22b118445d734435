"""Has the kernel refuse writes, for a machine that allows no overlay. It needs no privilege, and Linux 5.13."""

from __future__ import annotations

import os
import struct

from triton_repro.system.protection.linux import call, is_within

# These numbers are the same on every architecture. They are from linux/landlock.h and linux/prctl.h.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38

_WRITE_FILE = 1 << 1
_REMOVE_FILE = 1 << 5
_MAKE_FILE = 1 << 8
_REMOVE_OR_MAKE_ANYTHING = sum(1 << bit for bit in range(4, 13))
_MOVE = 1 << 13  # from version 2; before it, no file can move to another folder
_TRUNCATE = 1 << 14  # from version 3

_SHARED_MEMORY = "/dev/shm"


def refuse_writes(own_folders: list[str]) -> None:
    """Forbid this process, and all that it starts, to write outside `own_folders`."""
    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    rights = _WRITE_FILE | _REMOVE_OR_MAKE_ANYTHING
    if version >= 2:
        rights |= _MOVE
    if version >= 3:
        rights |= _TRUNCATE
    attributes = struct.pack("=Q", rights)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for folder in own_folders:
        _allow(ruleset, folder, rights)
    for path in ["/proc", *_devices()]:
        _allow(ruleset, path, rights & (_WRITE_FILE | _TRUNCATE))
    if _may_share_memory():
        _allow(ruleset, _SHARED_MEMORY, rights & (_WRITE_FILE | _TRUNCATE | _MAKE_FILE | _REMOVE_FILE))
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)


def _devices() -> list[str]:
    """List what /dev holds. A rule for all of it would cover /dev/shm too."""
    return [entry.path for entry in os.scandir("/dev") if not entry.is_symlink() and entry.path != _SHARED_MEMORY]


def _may_share_memory() -> bool:
    """Tell whether /dev/shm can stay open. `multiprocessing` needs it, but a user who works there needs it closed."""
    places = [os.getcwd(), os.path.realpath(os.path.expanduser("~"))]
    return os.path.isdir(_SHARED_MEMORY) and not any(is_within(place, _SHARED_MEMORY) for place in places)
