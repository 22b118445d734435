"""Which Triton this interpreter imports."""

from __future__ import annotations

import glob
import os
import platform
import re
from typing import TYPE_CHECKING

from . import compat

if TYPE_CHECKING:
    from ..protocol.common import TritonDescription

LIBRARY_SPAN = 1 << 40  # an address is its library's place in `native_libraries` times this, plus its offset there


def native_libraries(library: str) -> list[str]:
    """Return the path of libtriton.so, and then those of the other libraries in its package."""
    package, in_package, _ = library.rpartition("/_C/")
    others = glob.glob(f"{glob.escape(package)}/**/*.so", recursive=True) if in_package else []
    return list(dict.fromkeys([library, *map(os.path.realpath, sorted(others))]))


def describe() -> TritonDescription:
    import triton

    folder = os.path.dirname(triton.__file__)
    distribution, version = _distribution_in(os.path.dirname(folder)) or (None, triton.__version__)
    commit = re.search(r"\+(?:.{0,100}git)?([0-9a-f]{7,40})\b", version)
    return {
        "version": version,
        "distribution": distribution,
        "commit": commit[1] if commit else None,
        "python": platform.python_version(),
        "folder": folder,
        "library": os.path.realpath(compat.native().__file__),
    }


def _distribution_in(site: str) -> tuple[str, str] | None:
    """Return the name and version of the distribution that last wrote `triton/`. That says more than the module."""
    records = glob.glob(f"{glob.escape(site)}/*[Tt]riton*.dist-info/RECORD")
    for record in sorted(records, key=os.path.getmtime)[::-1]:
        with open(record, errors="replace") as file:
            if any(line.startswith("triton/__init__.py,") for line in file):
                folder = os.path.basename(os.path.dirname(record))
                name, _, version = folder.removesuffix(".dist-info").partition("-")
                return name.replace("_", "-"), version
    return None
