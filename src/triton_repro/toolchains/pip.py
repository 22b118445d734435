"""pip, for any interpreter, with the user's own index settings."""

from __future__ import annotations

import functools
import json
import os
import shutil
import sys
from dataclasses import dataclass

from triton_repro.errors import BrokenToolchain, ReproError
from triton_repro.system import processes
from triton_repro.system.text import last_line

_DESCRIBE_INTERPRETER = """
import importlib.util, json, sysconfig
found = [bool(importlib.util.find_spec(name)) for name in ("pip", "setuptools")]
print(json.dumps([sysconfig.get_config_var("SOABI"), *found]))
"""


@dataclass(frozen=True)
class Interpreter:
    abi: str
    has_pip: bool
    has_setuptools: bool


@functools.cache
def describe_interpreter(python: str) -> Interpreter:
    result = processes.run([python, "-B", "-c", _DESCRIBE_INTERPRETER])
    try:
        return Interpreter(*json.loads(last_line(result.stdout)))
    except (ValueError, TypeError):
        raise BrokenToolchain(f"{python} is not a working Python interpreter. Give one with --python.") from None


def pip_command(python: str) -> list[str]:
    if describe_interpreter(python).has_pip:
        pip = [python, "-m", "pip"]
    elif describe_interpreter(sys.executable).has_pip:
        pip = [sys.executable, "-m", "pip", "--python", python]
    elif any_pip := shutil.which("pip3") or shutil.which("pip"):
        pip = [any_pip, "--python", python]
    else:
        raise ReproError(f"Triton is fetched and built with pip, which is missing. Run: {python} -m ensurepip")
    return [*pip, "--disable-pip-version-check", "--no-input"]


def pip_environment() -> dict[str, str]:
    """A constraint that pins the user's own Triton must not keep us from another, and a quiet pip lists none."""
    return {**os.environ, "PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_QUIET": "0"}
