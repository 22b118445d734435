"""Chooses the launches to keep for a later check, and writes launches down.

It keeps each compiled kernel's first launch for a few sets of integer arguments, the latest launches that differ, and
those in which a NaN or an infinity first shows. Once a test has failed, only its own and its fixtures' launches count.
"""

from __future__ import annotations

import atexit
import collections
import json
import os
import time
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from ..protocol.records import LaunchFailure, LaunchRecordData
    from .calls import Call
    from .snapshot import Snapshot

MOST_BYTES = 8 << 30  # for the launches on disk, again for the latest, and again for those in graphs

_SHAPES_KEPT = 3  # of one compiled kernel
_LATEST_KEPT = 12  # a check usually follows the launch that it is about
_MOST_KEPT = 256


class Seen:
    """A launch, which no longer holds the program's tensors."""

    def __init__(self, call: Call, snapshot: Snapshot | None, kernel: Any) -> None:
        self.name = call.name
        self.variant = call.variant
        self.shape = call.shape
        self.snapshot = snapshot
        self.record: LaunchRecordData = call.describe(snapshot, kernel) if snapshot else {}
        self.record["is_trial"] = call.is_trial


class _Entry(NamedTuple):
    """A launch that is to be written."""

    folder_name: str
    seen: Seen
    number: int  # among the launches of its kernel
    kind: LaunchFailure | Literal["mismatch"] = "mismatch"


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._shapes: dict[object, set[object]] = collections.defaultdict(set)  # that are kept, by variant
        self._waiting: dict[object, _Entry] = {}  # a later launch may replace each; the oldest is first
        self._kept = 0
        self._bytes_written = 0
        atexit.register(self._save_the_waiting)

    def is_new(self, launch: Call | Seen) -> bool:
        shapes = self._shapes[launch.variant]
        return launch.shape not in shapes and len(shapes) < _SHAPES_KEPT

    def keep(self, seen: Seen, number: int, *, stands_out: bool = False) -> None:
        """Keep a launch that has ended well. A new one is written at once, since a rank may end without `atexit`."""
        if self.is_new(seen) or stands_out:
            self._shapes[seen.variant].add(seen.shape)
            self._kept += 1
            if self._kept > _MOST_KEPT or self._bytes_written > MOST_BYTES:
                seen.snapshot = None  # it is still counted, as one that was not checked
            self._save(_entry_for(seen, number))
        elif seen.snapshot and seen.snapshot.is_whole:
            self.keep_the_latest((seen.variant, seen.shape), seen, number)

    def keep_the_latest(self, key: object, seen: Seen, number: int) -> None:
        """Keep a launch until the process ends, in place of the one that had this key."""
        self._waiting.pop(key, None)
        self._waiting[key] = _entry_for(seen, number)
        while len(self._waiting) > _LATEST_KEPT or self._bytes_waiting() > MOST_BYTES:
            del self._waiting[next(iter(self._waiting))]

    def save_failure(self, seen: Seen, number: int, failure: LaunchFailure) -> None:
        self._save(_Entry("launch", seen, number, failure))

    def _bytes_waiting(self) -> int:
        return sum(entry.seen.snapshot.bytes_copied for entry in self._waiting.values() if entry.seen.snapshot)

    def _save(self, entry: _Entry) -> None:
        folder = os.path.join(self._folder, entry.folder_name)
        try:
            os.mkdir(folder)
        except FileExistsError:
            return  # another rank got there first
        seen = entry.seen
        record: LaunchRecordData = {
            **seen.record,
            "kernel": seen.name,
            "number": entry.number,
            "kind": entry.kind,
            "buffers": None,
        }
        if seen.snapshot:
            record["buffers"] = seen.snapshot.save(folder)
            self._bytes_written += seen.snapshot.bytes_written
        with open(os.path.join(folder, "partial"), "w") as file:
            json.dump(record, file)
        os.rename(file.name, os.path.join(folder, "launch.json"))

    def _save_the_waiting(self) -> None:
        for entry in self._waiting.values():
            self._save(entry)


def _entry_for(seen: Seen, number: int) -> _Entry:
    return _Entry(f"seen-{time.monotonic_ns():020}-{os.getpid()}", seen, number)
