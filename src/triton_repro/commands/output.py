"""Where a bundle may be written, and the writing of it."""

import os
from collections.abc import Mapping
from pathlib import Path

from triton_repro.model.errors import ReproError
from triton_repro.report.bundle.archive import is_bundle, write_bundle


def check_output(path: Path) -> None:
    """Raise ReproError unless a bundle can go there. Nothing is ever replaced but a bundle or an empty file."""
    if path.is_dir():
        raise ReproError(f"-o {path}: this is a folder. Give the name of a file, such as {path / 'repro.zip'}.")
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ReproError(f"-o {path}: the folder {path.parent} is missing or not writable. Choose another place.")
    if path.exists() and not path.is_file():
        raise ReproError(f"-o {path}: this is a device or a pipe. Give the name of a file.")
    if path.exists() and path.stat().st_size and not is_bundle(path):
        raise ReproError(f"-o {path}: this file is not a bundle, so it is never replaced. Choose another name.")


def write_output(path: Path, files: Mapping[str, bytes]) -> None:
    """Write a bundle, or raise ReproError."""
    try:
        check_output(path)  # the user's program may have written there
        write_bundle(path.resolve(), files)
    except OSError as error:
        raise ReproError(
            f"Cannot write {path}: {error.strerror}.\n"
            "Free some space or choose another place with -o; the same command goes on from its best result."
        ) from None
