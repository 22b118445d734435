"""Runs a command as if on another machine: `other_machine.py JSON COMMAND...`, where JSON has the fields of Machine.

All that it changes belongs to its own process: a mount namespace, a seccomp filter, and its user.
"""

import ctypes
import errno
import functools
import json
import os
import platform
import struct
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_repro.system.protection.linux import call

USER, TEAM, COLLEAGUE = 54321, 54322, 54323  # ids that need no account
FORBIDS = {"OVERLAY": (), "LANDLOCK": ("namespaces",), "AUDIT_HOOKS": ("namespaces", "landlock")}

_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_SET_SECCOMP, _DROP_CAPABILITY, _SET_NO_NEW_PRIVS, _SYS_ADMIN = 22, 24, 38, 21
_SYSTEM_CALLS = {"namespaces": {"x86_64": 272, "aarch64": 97}.get(platform.machine()), "landlock": 444}


@dataclass(frozen=True)
class Machine:
    who: str = "as is"  # or, for root: "user", or "container root", who may not mount
    forbids: tuple[str, ...] = ()  # "namespaces", "landlock"
    binds: tuple[tuple[str, str], ...] = ()  # for root: folders, and where each is mounted
    in_memory: tuple[str, ...] = ()  # for root: folders that become an empty tmpfs
    needs: tuple[str, ...] = ()  # folders that a user must reach, beside Python's own

    def command(self, *words):
        return [sys.executable, __file__, json.dumps(asdict(self)), *map(str, words)]

    def enter(self):
        if self.who != "as is" or self.binds or self.in_memory:
            call("unshare", _NEW_MOUNTS)
            call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
        for folder in self.in_memory:
            call("mount", "tmpfs", folder, "tmpfs", 0, None)
        for source, target in self.binds:
            call("mount", source, target, None, _BIND, None)
        if self.who == "user":
            _open_the_way_to([sys.prefix, sys.base_prefix, *filter(os.path.isdir, sys.path), *self.needs])
            os.setgroups([TEAM])
            os.setgid(USER)
            os.setuid(USER)
        elif self.who == "container root":
            call("prctl", _DROP_CAPABILITY, _SYS_ADMIN, 0, 0, 0)
        for name in self.forbids:
            _forbid(_SYSTEM_CALLS[name])


def machine_for(method, who="as is", **more):
    """Return a machine whose best method is `method`, or skip the test where this one cannot play that."""
    import pytest

    if (who != "as is" or more.get("binds") or more.get("in_memory")) and not can_mount():
        pytest.skip("needs root, with the right to mount")
    if method == "OVERLAY" and not _succeeds("unshare", "--user", "--map-root-user", "--mount", "true"):
        pytest.skip("needs user namespaces")
    if method == "LANDLOCK" and ctypes.CDLL(None).syscall(_SYSTEM_CALLS["landlock"], None, 0, 1) < 0:
        pytest.skip("needs Landlock")
    return Machine(who, FORBIDS[method], **more)


def can_mount():
    return _succeeds("unshare", "--mount", "true")


@functools.cache
def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def _open_the_way_to(folders):
    """Cover each closed folder above these, such as /root, with an open one that holds nothing else."""
    opened = {Path(folder).resolve(): os.open(folder, os.O_PATH) for folder in folders}
    for folder, descriptor in sorted(opened.items()):
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                call("mount", "tmpfs", str(parent), "tmpfs", 0, "mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            call("mount", f"/proc/self/fd/{descriptor}", str(folder), None, _BIND, None)


def _forbid(system_call):
    """Make it fail with EPERM, as a container's seccomp profile does."""
    load_number, if_equal, answer = 0x20, 0x15, 0x06
    steps = [
        (load_number, 0, 0, 0),
        (if_equal, 0, 1, system_call),
        (answer, 0, 0, 0x50000 | errno.EPERM),
        (answer, 0, 0, 0x7FFF0000),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


if __name__ == "__main__":
    os.umask(0o022)
    Machine(**json.loads(sys.argv[1])).enter()
    os.execvp(sys.argv[2], sys.argv[2:])
