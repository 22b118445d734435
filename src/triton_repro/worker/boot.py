"""Loads the worker package by path. As a script: `boot.py MODULE ARGUMENT...` calls MODULE's `main`."""

# Only what Python has loaded already: until the path is cleared, the user's files could stand in for anything else.
import os
import sys

PACKAGE = "_triton_repro_worker"


def is_working_folder(entry: str) -> bool:
    """Tell whether an entry of a search path is the working folder. One with a built Triton in it does not count."""
    return os.path.isdir(entry or ".") and os.path.samefile(entry or ".", ".") and not os.path.isdir("triton/_C")


def load(module: str) -> object:
    """Import one of the worker's modules, such as `probe.server`."""
    import importlib.util

    if PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(__file__), "__init__.py"))
        assert spec is not None
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{PACKAGE}.{module}")


if __name__ == "__main__":
    # Python put this folder first on the path, where our modules would hide the user's.
    unwanted = {os.path.dirname(os.path.realpath(__file__))}
    if search_path := os.getenv("PYTHONPATH"):
        unwanted.update(map(os.path.abspath, filter(is_working_folder, search_path.split(os.pathsep))))
    sys.path[:] = [entry for entry in sys.path if entry not in unwanted]
    load(sys.argv[1]).main(*sys.argv[2:])  # type: ignore[attr-defined]
