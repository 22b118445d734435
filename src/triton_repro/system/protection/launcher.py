"""The first process of a protected program. It gives up the means to change files, and then becomes the program."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from typing import NamedTuple

from triton_repro.system.protection import landlock, overlay

READY = b"ready"
_CANNOT_START = 127


class Order(NamedTuple):
    """What the launcher is to do. It travels as JSON."""

    own_folders: list[str]  # writes to these go through
    store: str | None = None  # a folder for an overlay's layers; with none, writes are refused by Landlock
    memory: int | None = None  # keep the layers in this many bytes of memory, and not on the store's disk


def main() -> None:
    """Carry out `SOCKET ORDER COMMAND...`.

    The answer on the socket is READY, with the folder of an overlay's layers, or else the reason for the failure.
    """
    descriptor, order, *command = sys.argv[1:]
    with socket.socket(fileno=int(descriptor)) as parent:
        try:
            descriptors = _protect(Order(*json.loads(order)), command)
        except OSError as error:
            parent.send(os.fsencode(error.strerror or str(error)))
            return
        socket.send_fds(parent, [READY], descriptors)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_CANNOT_START)


def _protect(order: Order, command: list[str]) -> list[int]:
    if order.store is None:
        landlock.refuse_writes(order.own_folders)
        return []
    return [overlay.enter(order.store, order.memory, order.own_folders, command)]
