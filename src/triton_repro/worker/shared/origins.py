"""Tells whose code a frame or a file is."""

from __future__ import annotations

import os
from types import FrameType

OUR_PACKAGE = __name__.partition(".")[0]
# On PYTHONPATH, this folder makes a Python process load the hook.
HOOK_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "site")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(module: str) -> str:
    """Return the first part of a dotted name."""
    return module.partition(".")[0]


def is_installed(path: str) -> bool:
    return "-packages" + os.sep in path


def is_in_standard_library(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and not is_installed(path)
