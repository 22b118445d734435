"""The object files that a checkout keeps between builds. Ninja trusts the files' times, so we make them true.

They are dropped when LLVM changes, and when their times lie in the future.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from triton_repro.system.cache import digest, keep, read_record
from triton_repro.toolchains.checkout import Checkout
from triton_repro.toolchains.file_roles import LLVM_PINS

_CMAKE_FOLDERS = ("build/cmake.*", "python/build/cmake.*")
_CLOCK_TICK = 1.0  # seconds, on the coarsest file system worth waiting for


class _Inputs(msgspec.Struct):
    """What the objects were compiled from."""

    llvm: str  # a digest
    blobs: dict[str, str]  # git's mode and hash of each file


class KeptObjects:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._record = checkout.folder / "objects.json"
        blobs = checkout.blobs()
        self._inputs = _Inputs(digest([blobs.get(pin) for pin in LLVM_PINS], _own_llvm()), blobs)

    def prepare(self) -> None:
        """Leave only objects that the build will either rightly reuse, or see to be out of date."""
        last = read_record(self._record, lambda data: msgspec.convert(data, _Inputs))
        self._record.unlink(missing_ok=True)  # so a run that is killed in here leaves none
        # The staged package must go too: it would keep the files of other commits.
        self._checkout.clean(*(f"/{pattern}" for pattern in _CMAKE_FOLDERS))
        usable = last is not None and last.llvm == self._inputs.llvm and self._mark_changes(last)
        for folder in cmake_folders(self._checkout):
            if usable:
                (folder / "CMakeCache.txt").unlink(missing_ok=True)  # it remembers the last commit's options
            else:
                shutil.rmtree(folder)
        # From here on the times are true, and Ninja's own log tells which objects a killed build has finished.
        keep(self._record, json.dumps(msgspec.to_builtins(self._inputs)).encode())

    def _mark_changes(self, last: _Inputs) -> bool:
        """Make each changed file newer than every object. Return False if the objects are from the future."""
        newest = max((facts.st_mtime_ns for _, facts in _files(cmake_folders(self._checkout))), default=0)
        changed = [self._checkout.tree / path for path, _ in self._inputs.blobs.items() - last.blobs.items()]
        changed = [path for path in changed if path.is_file() and not path.is_symlink()]
        for pause in (0, _CLOCK_TICK):
            time.sleep(pause)
            for path in changed:
                os.utime(path)
            if all(path.stat().st_mtime_ns > newest for path in changed):
                return True
        return False


def cmake_folders(checkout: Checkout) -> list[Path]:
    return [folder for pattern in _CMAKE_FOLDERS for folder in checkout.tree.glob(f"{pattern}/")]


def _own_llvm() -> list[tuple[str, int, int]]:
    """List the files of the user's own LLVM. It may be replaced in place, by files older than our objects."""
    folders = [Path(path) for name in ("LLVM_INCLUDE_DIRS", "LLVM_LIBRARY_DIR") if (path := os.environ.get(name))]
    if root := os.environ.get("LLVM_SYSPATH"):
        folders += [Path(root, "include"), Path(root, "lib")]
    return sorted((path, facts.st_size, facts.st_ctime_ns) for path, facts in _files(folders))


def _files(folders: Iterable[Path]) -> Iterator[tuple[str, os.stat_result]]:
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                path = os.path.join(parent, name)
                with contextlib.suppress(OSError):
                    yield path, os.lstat(path)
