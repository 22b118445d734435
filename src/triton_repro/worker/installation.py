"""Where this interpreter looks for packages, and where it finds Triton. It imports neither Triton nor torch."""

from __future__ import annotations

import importlib.util
import json
import platform
import sys


def main() -> None:
    spec = importlib.util.find_spec("triton")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    found = {"path": sys.path, "triton": folders[0] if folders else None, "python": platform.python_version()}
    print("\n" + json.dumps(found))
