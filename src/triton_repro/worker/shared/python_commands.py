"""Reads a command line that starts Python."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def skips_site(arguments: Sequence[str]) -> bool:
    """Tell whether Python's own options make it ignore PYTHONPATH or `sitecustomize`."""
    words = iter(arguments)
    for word in words:
        if re.match(r"-[^-cmWX]*[EIS]", word):
            return True
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or re.match(r"-[^-WX]*[cm]", word):
            break
    return False
