"""What the user named as INPUT."""

from __future__ import annotations

import os
import shlex
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.errors import ReproError


@dataclass(frozen=True)
class Script:
    path: Path
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]


@dataclass(frozen=True)
class BundleFile:
    path: Path


@dataclass(frozen=True)
class IrFile:
    """IR, or a text that holds IR or Python: a log, or an issue."""

    path: Path


Input = Script | Command | BundleFile | IrFile
InputLike = Input | str | os.PathLike[str]


def as_input(source: InputLike) -> Input:
    return classify(source) if isinstance(source, str | os.PathLike) else source


def classify(path: str | os.PathLike[str] | None, rest: Sequence[str] = ()) -> Input:
    """Decide what the user gave. `rest` is what follows `--`: a script's arguments, or with no path a whole command.

    This is the one rule for what may run. A file is a program or a bundle only by its name, or by its mode if it has
    no suffix. Whatever any other file holds, it is text.
    """
    if path is None:
        return _command(rest)
    file = Path(path)
    if not file.exists():
        raise ReproError(f"{file}: no such file. Check the path; to run a command, put `--` before it.")
    if not file.is_file() or not os.access(file, os.R_OK):
        raise ReproError(f"{file} is not a file that can be read. Give a script, IR, a log or a bundle.")
    if program := _program(file, tuple(rest)):
        return program
    if rest:
        raise ReproError(
            f"{file} is not a script, so it takes no arguments.\n"
            "Remove what follows it. If it is your program, put `--` before it instead."
        )
    if file.suffix.lower() == ".zip":
        return BundleFile(file)
    if zipfile.is_zipfile(file):  # also at the end of a text, where its files could be taken for that text
        raise ReproError(
            f"{file} is a zip file, or ends with one. Its name does not end in .zip, so it is not run as a bundle.\n"
            f"Look inside with `unzip -l {shlex.quote(str(file))}`. If you trust it, rename it. "
            "If it is a text, copy the text alone into a new file."
        )
    return IrFile(file)


def _command(words: Sequence[str]) -> Input:
    if not words:
        raise ReproError("There is no input. Give a script, IR, a log or a bundle, or a command after `--`.")
    if words[0].endswith(".py") and not os.access(words[0], os.X_OK):
        return classify(words[0], words[1:])
    return Command(tuple(words))


def _program(file: Path, arguments: tuple[str, ...]) -> Script | Command | None:
    """Return how to run `file`, or None if its name does not make it a program."""
    suffix = file.suffix.lower()
    is_executable = os.access(file, os.X_OK)
    if suffix in (".py", ".ipynb"):
        return Script(file, arguments)
    if suffix == ".sh" and not is_executable:
        return Command(("bash", str(file), *arguments))
    if suffix == ".sh":
        return Command((str(file.absolute()), *arguments))
    if suffix or not is_executable:
        return None
    # On some file systems every file is executable, so one that names no interpreter stays text.
    first_line = _first_line(file)
    if not first_line.startswith(b"#!"):
        return None
    if b"python" in first_line:
        return Script(file, arguments)
    return Command((str(file.absolute()), *arguments))


def _first_line(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.readline(200)
