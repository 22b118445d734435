"""The bundles in a scan's folder, which may also hold the user's own."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from triton_repro.system.files import checksum, is_as_written, write_atomically

_NAME = re.compile(r"\d+(?:-\d+)?/repro\.zip")


class _EarlierScan(msgspec.Struct):
    checksums: dict[str, str] = {}


class ScanBundles:
    """Replaces and removes only what scan.json lists, and only while it is as the scan wrote it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._added: set[str] = set()
        self._checksums = _listed_in(folder / "scan.json")
        self._forget_what_changed()

    @property
    def checksums(self) -> dict[str, str]:
        """Return the checksum of each bundle that a scan wrote, by its name."""
        return dict(self._checksums)

    def add(self, number: int, bundle: bytes) -> str:
        """Write the bundle of a problem, and return its name: `1/repro.zip` or, if that is taken, `1-2/repro.zip`."""
        self._forget_what_changed()
        name = next(filter(self._is_free, _names_for(number)))
        (self._folder / name).parent.mkdir(exist_ok=True)
        write_atomically(self._folder / name, bundle)
        self._checksums[name] = checksum(bundle)
        self._added.add(name)
        return name

    def remove_stale(self) -> None:
        """Remove the bundles of earlier scans, whose numbers now stand for other problems."""
        self._forget_what_changed()
        for name in self._checksums.keys() - self._added:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()
                del self._checksums[name]
                (self._folder / name).parent.rmdir()  # unless it holds more

    def _is_free(self, name: str) -> bool:
        path = self._folder / name
        if not os.path.lexists(path.parent):
            return True
        return _is_a_plain_folder(path.parent) and (name in self._checksums or not os.path.lexists(path))

    def _forget_what_changed(self) -> None:
        for name, written in list(self._checksums.items()):
            path = self._folder / name
            if not (_is_a_plain_folder(path.parent) and is_as_written(path, [written])):
                del self._checksums[name]


def _names_for(number: int) -> Iterator[str]:
    yield f"{number}/repro.zip"
    for attempt in itertools.count(2):
        yield f"{number}-{attempt}/repro.zip"


def _listed_in(scan_json: Path) -> dict[str, str]:
    try:
        earlier = msgspec.convert(json.loads(scan_json.read_bytes()), _EarlierScan)
    except (OSError, ValueError):
        return {}
    return {name: written for name, written in earlier.checksums.items() if _NAME.fullmatch(name)}


def _is_a_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
