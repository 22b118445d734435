"""Which Triton this interpreter imports."""

from __future__ import annotations

import glob
import os
import platform
import re
from typing import Any

from . import compat

LIBRARY_SPAN = 1 << 40  # an address is its library's place in `native_libraries` times this, plus its offset there


def native_libraries(library: str) -> list[str]:
    """libtriton.so, and then the others of its package."""
    package, in_package, _ = library.rpartition("/_C/")
    others = glob.glob(f"{glob.escape(package)}/**/*.so", recursive=True) if in_package else []
    return list(dict.fromkeys([library, *map(os.path.realpath, sorted(others))]))


def describe() -> dict[str, Any]:
    import triton

    folder = os.path.dirname(triton.__file__)
    distribution, version = _owner(os.path.dirname(folder), triton.__version__)
    commit = re.search(r"\+(?:.{0,100}git)?([0-9a-f]{7,40})\b", version)
    return {
        "version": version,
        "distribution": distribution,
        "commit": commit and commit[1],
        "python": platform.python_version(),
        "folder": folder,
        "library": os.path.realpath(compat.native().__file__),
    }


def _owner(site: str, module_version: str) -> tuple[str | None, str]:
    """The distribution that last wrote `triton/`. Its version says more than the module's own."""
    for record in sorted(glob.glob(f"{glob.escape(site)}/*[Tt]riton*.dist-info/RECORD"), key=os.path.getmtime)[::-1]:
        with open(record, errors="replace") as file:
            if any(line.startswith("triton/__init__.py,") for line in file):
                name, _, version = os.path.basename(os.path.dirname(record))[: -len(".dist-info")].partition("-")
                return name.replace("_", "-"), version
    return None, module_version
