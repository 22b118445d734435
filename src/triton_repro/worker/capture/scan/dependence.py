"""Whether the program's own Python may go another way with another Triton. Copies of its kernels cannot show that."""

from __future__ import annotations

import contextlib
import io
import re
import sys

_NOT_THE_PROGRAMS = ("torch", "triton", __name__.partition(".")[0])
_DEPENDS = re.compile(
    rb"""triton\w*\.__version__ | (?:version|distribution|importorskip)\w*\(\s*["']triton  # asks for the release
    | (?:has|get)attr\(\s*(?:triton|tl)\b | try:\s+from\ triton\b                          # or for a feature
    | (?:from|import)\ triton\.(?!language\b(?!\.))                                        # parts that come and go
    """,
    re.VERBOSE,
)
_read: set[str] = set()


def has_dependent_imports() -> bool:
    """Among the modules that no earlier call has read."""
    for name in set(sys.modules.copy()) - _read:
        _read.add(name)
        if name.partition(".")[0] in _NOT_THE_PROGRAMS:
            continue
        with contextlib.suppress(Exception):  # anything may be in sys.modules
            path = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]  # this wakes no lazy module
            with io.FileIO(path) as file:
                source = file.readall() if path.endswith(".py") else b""
            if b"triton" in source and _DEPENDS.search(source):
                return True
    return False
