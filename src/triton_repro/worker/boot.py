"""Loads the worker package by path. As a script: `boot.py MODULE ARGUMENT...` calls MODULE's `main`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType

PACKAGE = "_triton_repro_worker"


def load(module: str) -> ModuleType:
    if PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(__file__), "__init__.py"))
        assert spec is not None
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{PACKAGE}.{module}")


if __name__ == "__main__":
    # Python put this folder first on the path, where our modules would hide the user's.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    load(sys.argv[1]).main(*sys.argv[2:])
