"""The Toolchain that `--python` and `--triton` name."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.releases import Releases


def choose_toolchain(
    python: str | None = None,
    triton: str | None = None,
    announce: Callable[[str], None] = lambda _: None,
    flag: str = "--triton",
) -> Toolchain:
    interpreter = find_interpreter(python)
    if triton is None:
        return Toolchain(interpreter)
    if folder := _importable_folder(Path(triton).expanduser().absolute()):
        return Releases(interpreter, announce=announce).toolchain_in(folder)
    if re.fullmatch(r"v?\d[\w.+-]*", triton):
        return Releases(interpreter, announce=announce).toolchain(triton)
    raise ReproError(
        f"{flag} {triton}: this is neither a release nor a folder that holds a `triton` package.\n"
        "Give a version such as 3.6.0, or the folder that you would put on PYTHONPATH."
    )


def is_release_or_folder(triton: str) -> bool:
    return bool(re.fullmatch(r"v?\d+(?:\.\d+)+", triton) or _importable_folder(Path(triton).expanduser().absolute()))


def find_interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise ReproError(f"--python {python}: no such program. Give the interpreter that has your Triton and torch.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def _importable_folder(path: Path) -> Path | None:
    """Also accepts the package itself, and the root of a Triton checkout."""
    candidates = [path, path / "python", *([path.parent] if path.name == "triton" else [])]
    return next((folder for folder in candidates if (folder / "triton" / "__init__.py").is_file()), None)
