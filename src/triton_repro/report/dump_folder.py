"""The folder of a dump, which may also hold files of the user's."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_repro.model.errors import ReproError
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Outcome
from triton_repro.model.reduced_ir import PassDump
from triton_repro.system.files import checksum, is_as_written, write_atomically

INDEX = "index.txt"
_INDEX_TITLE = "IR before each pass, written by `repro dump`.\n"
_CHECKSUMS = "A later dump replaces only files with these checksums: "


def status(dump: PassDump) -> str:
    """Say in a word what a pass did to the IR."""
    if dump.failed:
        return "FAILED"
    if dump.changed is None:
        return "too large"
    return "changed" if dump.changed else "unchanged"


def index_of(passes: Sequence[PassDump], outcome: Outcome) -> str:
    """Return the index without its heading, which `write_folder` adds."""
    ending = outcome.unknown or "Every stage compiled"
    if outcome.failure:
        ending = words_for(outcome.failure).headline
    rows = "".join(f"{status(step):<10} {step.name}\n" for step in passes)
    return f"{ending.rstrip('.')}.\n\n{rows}"


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write `files`, one of which is the index. Only what an earlier dump wrote, and nobody changed, is replaced."""
    contents = {name: text.encode() for name, text in files.items() if name != INDEX}
    checksums = {checksum(data) for data in contents.values()}
    try:
        earlier, earlier_checksums = _earlier_dump(folder)
        _require_free(folder, files.keys() - earlier)
        folder.mkdir(parents=True, exist_ok=True)
        # The index lists the old and the new while both are there, so that a dump that is killed can be repeated.
        listing = "".join(f"{'writing':<10} {name}\n" for name in sorted({*earlier, *files} - {INDEX}))
        _write_index(folder, listing, checksums | earlier_checksums)
        for name in earlier - files.keys():
            (folder / name).unlink(missing_ok=True)
        for name, data in contents.items():
            write_atomically(folder / name, data, durable=False)
        _write_index(folder, files[INDEX], checksums)
    except OSError as error:
        raise ReproError(f"Cannot write {folder}: {error.strerror}. Choose another place with -o.") from None


def _require_free(folder: Path, names: set[str]) -> None:
    for name in sorted(names):
        if os.path.lexists(folder / name):
            raise ReproError(
                f"-o {folder}: {name} is there already, and is not from a dump or has been changed. "
                "Choose another folder."
            )


def _write_index(folder: Path, text: str, checksums: set[str]) -> None:
    heading = f"{_INDEX_TITLE}{_CHECKSUMS}{' '.join(sorted(checksums))}\n"
    write_atomically(folder / INDEX, (heading + text).encode(), durable=False)


def _earlier_dump(folder: Path) -> tuple[set[str], set[str]]:
    """Return the names of the files that are as an earlier dump wrote them, and that dump's checksums."""
    path = folder / INDEX
    index = path.read_text("utf-8", "replace") if path.is_file() and not path.is_symlink() else ""
    if not index.startswith(_INDEX_TITLE + _CHECKSUMS):
        return set(), set()
    checksums = set(index.split("\n")[1].removeprefix(_CHECKSUMS).split())
    listed = re.findall(r"(?m)^.{10} (\d{3,}-[\w.-]+)$", index)
    return {INDEX, *(name for name in listed if is_as_written(folder / name, checksums))}, checksums
