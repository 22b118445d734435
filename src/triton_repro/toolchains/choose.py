"""The Triton that `--python` and `--triton` name."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.named_nightly import NamedNightly
from triton_repro.toolchains.sources import Folder, Installed, Release, TritonRef, TritonSource

# The first that knows a name wins. `--repo` puts its revisions before them all.
SOURCES: Sequence[TritonSource] = (Installed, Folder, NamedNightly, Release)


def resolve(name: str | None, sources: Sequence[TritonSource] = SOURCES, flag: str = "--triton") -> TritonRef:
    """Return the Triton that `name` means. `flag` is the option that gave the name."""
    for source in sources:
        if ref := source.resolve(name):
            return ref
    raise ReproError(
        f"{flag} {name}: this is neither a release nor a folder that holds a `triton` package.\n"
        "Give a version such as 3.6.0, or the folder that you would put on PYTHONPATH."
    )


def choose_toolchain(
    python: str | None = None, triton: str | None = None, listener: Listener | None = None, flag: str = "--triton"
) -> Toolchain:
    """Return the toolchain of a Triton that needs no build. It is fetched if the cache lacks it."""
    interpreter = find_interpreter(python)
    with resolve(triton, flag=flag).open(interpreter, listener or Listener()) as opened:
        return opened.require(triton or interpreter)


def find_interpreter(python: str | None) -> str:
    """Return the path of the interpreter that --python names, or of our own."""
    if python is None:
        return sys.executable
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise ReproError(f"--python {python}: no such program. Give the interpreter that has your Triton and torch.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link
