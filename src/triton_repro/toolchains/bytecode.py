"""Lets the processes of a run on a GPU share bytecode in a scratch folder. The installation stays as it is.

A torch that was installed without bytecode takes three times as long to import, and such a run imports it many times.
"""

import contextlib
import functools
import os
from pathlib import Path

from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import new_scratch_folder
from triton_repro.toolchains.pip import describe_interpreter

_NOT_IMPORTED = ("site-packages", "dist-packages", "test", "idlelib", "lib2to3", "tkinter")


class SharingBytecode(Toolchain):
    def environment(self, scratch: Path) -> dict[str, str]:
        return {**super().environment(scratch), **bytecode_variables(self.python)}


@functools.cache
def bytecode_variables(python: str) -> dict[str, str]:
    """Return the variables that share bytecode. Return none if torch has its own, which they would hide."""
    torches = Path(python).parent.parent.glob("lib/python3*/*-packages/torch")
    if os.environ.get("PYTHONPYCACHEPREFIX") or all((torch / "__pycache__").exists() for torch in torches):
        return {}
    folder = new_scratch_folder()
    _link_the_standard_library(python, folder)
    return {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


def _link_the_standard_library(python: str, folder: Path) -> None:
    """Link the standard library's bytecode into `folder`, or it would be compiled again.

    Python replaces a stale link, and does not write through it.
    """
    library = next((entry for entry in describe_interpreter(python).path if os.path.isfile(f"{entry}/os.py")), "")
    for parent, folders, files in os.walk(library):
        folders[:] = [name for name in folders if name not in _NOT_IMPORTED]
        if os.path.basename(parent) != "__pycache__":
            continue
        mirror = f"{folder}{os.path.dirname(parent)}"
        with contextlib.suppress(OSError):
            os.makedirs(mirror, exist_ok=True)
            for name in files:
                if ".opt-" not in name:
                    os.symlink(f"{parent}/{name}", f"{mirror}/{name}")
