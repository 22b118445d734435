"""A waiting server gives back the pages of its library's code, and keeps those that the loader has changed."""

import ctypes
import re
from pathlib import Path

from triton_repro.worker.probe.memory import release_unused_pages


def kilobytes(library, field):
    """Return that figure for each mapping of the library, by its permissions."""
    mappings = re.split(r"(?m)^(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text())
    own = [each for each in mappings if each.partition("\n")[0].endswith(library)]
    return [(each.split()[1], int(re.search(rf"(?m)^{field}: +(\d+)", each)[1])) for each in own]


def test_code_is_released_and_still_runs():
    runtime = ctypes.CDLL("libstdc++.so.6")
    library = re.search(r"/\S*libstdc\+\+\.so\S*", Path("/proc/self/maps").read_text())[0]
    runtime._ZSt18uncaught_exceptionv()
    written = kilobytes(library, "Anonymous")
    assert dict(kilobytes(library, "Rss"))["r-xp"] > 0
    release_unused_pages(library)
    assert dict(kilobytes(library, "Rss"))["r-xp"] == 0
    assert kilobytes(library, "Anonymous") == written
    assert runtime._ZSt18uncaught_exceptionv() & 1 == 0
