"""Starts a program under the best protection that this machine allows."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from triton_repro.model.errors import ReproError
from triton_repro.system import processes
from triton_repro.system.files import require_space, scratch_folder
from triton_repro.system.protection.launcher import READY, Order
from triton_repro.system.protection.linux import Mount, mount_of, read_mounts
from triton_repro.system.protection.writes import Method, Writes, changed_paths, error_line_in, worth_naming
from triton_repro.system.tasks import check_cancelled
from triton_repro.worker.protocol import WRITES_VARIABLE
from triton_repro.worker.protocol.settings import WriteSettings
from triton_repro.worker.shared import file_writes

# It starts with no `site`, which is quicker, and so has to be told where this package is.
_LAUNCH = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    "from triton_repro.system.protection.launcher import main; main()"
)
_LOCAL_DISKS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs")  # which can hold an overlay's layers
_SHARE_OF_MEMORY = 0.25  # of what is available, for the layers on a machine with no such disk
_MOUNT_SECONDS = 3.0
_POLL_SECONDS = 0.05


class _NotAllowed(Exception):
    """The machine does not allow this method. Nothing of the program has run."""


class Program(contextlib.ExitStack):
    """The user's program while it runs, with nothing between it and their files."""

    def start(self, command: Sequence[str], env: Mapping[str, str], **popen_options: Any) -> processes.Guard:
        """Start it as `processes.start` does. It is ended, at the latest, when the `with` block is left."""
        return self.enter_context(processes.start(command, env=env, **popen_options))

    def writes(self, output: str) -> Writes:
        """Tell what became of its writes. Call this once it has ended, with the end of its output."""
        return Writes()


class ProtectedProgram(Program):
    """A program that can change no file outside `own_folders`. Leaving the `with` block discards what it wrote."""

    def __init__(self, own_folders: Sequence[Path]) -> None:
        super().__init__()
        self._folder = self.enter_context(scratch_folder())
        self._own_folders = [os.path.realpath(folder) for folder in (*own_folders, self._folder)]
        self._refusals = self._folder / "refused"
        self._method = Method.OVERLAY
        self._why_no_overlay = ""
        self._layers: Path | None = None
        self._memory: int | None = None

    def start(self, command: Sequence[str], env: Mapping[str, str], **popen_options: Any) -> processes.Guard:
        self._working_folder = os.path.realpath(popen_options.get("cwd") or ".")
        order = Order(self._own_folders)
        try:
            return self._launch(self._with_a_store(order), command, env, popen_options)
        except _NotAllowed as reason:
            self._why_no_overlay = str(reason)
        env = {**env, "TMPDIR": str(self._folder)}
        self._method = Method.LANDLOCK
        with contextlib.suppress(_NotAllowed):
            return self._launch(order, command, env, popen_options)
        self._method = Method.AUDIT_HOOKS
        env = self._with_hook(env)
        if not file_writes.keeps_the_hook(command, env):
            raise ReproError(
                f"`{' '.join(command)}` was not run, because it could change your files with the results of kernels "
                "that never ran.\nThis machine allows neither an overlay nor Landlock, so only a Python program can "
                "be kept from that. Give the Python command itself, or add --allow-writes."
            )
        return super().start(command, env, **popen_options)

    def writes(self, output: str) -> Writes:
        refused = self._refusals.read_bytes().split(b"\0")[:-1] if self._refusals.exists() else []
        return Writes(
            self._method,
            self._why_no_overlay,
            held_back=worth_naming(changed_paths(self._layers) if self._layers else (), self._working_folder),
            refused=worth_naming(map(os.fsdecode, refused), self._working_folder),
            error_line=error_line_in(output, self._method),
            filled_memory=self._filled_memory(),
        )

    def _filled_memory(self) -> int:
        """Return the size of the layers' memory if it is full. A full disk raises OSError, as it does elsewhere."""
        try:
            if self._layers:
                require_space(self._layers)
        except OSError:
            if self._memory is None:
                raise
            return self._memory
        return 0

    def _with_a_store(self, order: Order) -> Order:
        """Choose where the overlay's layers go. A checkpoint may be larger than the memory, so a disk is better."""
        mounts = read_mounts()
        _require_answers(mounts)
        for folder in map(os.path.realpath, (tempfile.gettempdir(), "/var/tmp")):
            with contextlib.suppress(OSError):
                if mount_of(folder, mounts).file_system in _LOCAL_DISKS:
                    return order._replace(store=str(self.enter_context(scratch_folder(folder))))
        self._memory = int(psutil.virtual_memory().available * _SHARE_OF_MEMORY)
        return order._replace(store=str(self.enter_context(scratch_folder())), memory=self._memory)

    def _launch(
        self, order: Order, command: Sequence[str], env: Mapping[str, str], popen_options: Mapping[str, Any]
    ) -> processes.Guard:
        """Start the launcher, and wait until it is about to become the program."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                launcher = [sys.executable, "-ISBc", _LAUNCH, str(theirs.fileno()), json.dumps(order), *command]
                guard = super().start(launcher, self._with_hook(env), pass_fds=[theirs.fileno()], **popen_options)
            while not select.select([ours], [], [], _POLL_SECONDS)[0]:
                check_cancelled()
            answer, descriptors, _, _ = socket.recv_fds(ours, 4096, 1)
        if answer != READY:
            guard.kill()
            guard.process.communicate()
            raise _NotAllowed(os.fsdecode(answer) or "the attempt was killed")
        for descriptor in descriptors:  # layers in memory have no other path outside the program's namespace
            self.callback(os.close, descriptor)
            self._layers = Path(f"/proc/self/fd/{descriptor}")
        return guard

    def _with_hook(self, env: Mapping[str, str]) -> dict[str, str]:
        settings = WriteSettings(
            refuse=self._method is not Method.OVERLAY,
            is_alone=self._method is Method.AUDIT_HOOKS,
            own_folders=self._own_folders,
            log=str(self._refusals),
        )
        return {**env, WRITES_VARIABLE: json.dumps(settings)}


def _require_answers(mounts: Mapping[str, Mount]) -> None:
    """Rule out an overlay if a network disk does not answer. The launcher touches every mount, and would hang."""
    waiting = [path for path, mount in mounts.items() if mount.file_system != "autofs"]  # asking would mount those

    def ask_each() -> None:
        while waiting:
            with contextlib.suppress(OSError):
                os.statvfs(waiting[-1])
            waiting.pop()

    asking = threading.Thread(target=ask_each, daemon=True)
    asking.start()
    asking.join(_MOUNT_SECONDS)
    if silent := waiting[-1:]:  # a copy, since the thread may still go on
        raise _NotAllowed(f"{silent[0]} does not answer")
