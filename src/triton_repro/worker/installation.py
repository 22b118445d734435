"""What this interpreter is, where it looks for packages, and which it finds. It imports neither Triton nor torch."""

from __future__ import annotations

import importlib.util
import json
import platform
import sys
import sysconfig
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .protocol.common import InterpreterDescription


def main() -> None:
    spec = importlib.util.find_spec("triton")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    description: InterpreterDescription = {
        "abi": sysconfig.get_config_var("SOABI"),
        "version": platform.python_version(),
        "has_pip": importlib.util.find_spec("pip") is not None,
        "has_setuptools": importlib.util.find_spec("setuptools") is not None,
        "path": sys.path,
        "triton": folders[0] if folders else None,
    }
    print("\n" + json.dumps(description))  # on a line of its own, whatever Python's start has printed
