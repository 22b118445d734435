"""Turns a crash of the Triton GPU compiler into a small, verified reproducer.

The API is `triton_repro.api`. Its names can be imported from here too, except `shrink`, `bisect` and
`doctor`, which here are subpackages.
"""

import importlib

__version__ = "0.1.0"

_FUNCTIONS = ("capture", "parse_target", "read_bundle", "run", "versions")


def __getattr__(name: str) -> object:
    """The API loads when it is first used, so that importing the package costs nothing."""
    if name == "api" or name in _FUNCTIONS or name[:1].isupper():
        api = importlib.import_module(f"{__name__}.api")
        if name == "api" or name in api.__all__:
            return api if name == "api" else getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
