"""pip, for any interpreter, with the user's own index settings."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from triton_repro.model.errors import BrokenToolchain, ReproError
from triton_repro.model.python_text import literal_value
from triton_repro.model.toolchain import without_working_folder
from triton_repro.system import processes
from triton_repro.system.text import last_line
from triton_repro.worker import boot

_CONNECTION_SETTINGS = ("proxy", "cert", "client-cert", "trusted-host", "timeout", "default-timeout")


@dataclass(frozen=True)
class Interpreter:
    """What a Python says about itself."""

    abi: str
    version: str
    has_pip: bool
    has_setuptools: bool
    path: list[str]  # where it looks for packages
    triton: str | None  # the folder of the package that it would import


def ask_interpreter(python: str, env: Mapping[str, str]) -> Interpreter:
    result = processes.run([python, "-B", boot.__file__, "installation"], env=without_working_folder(env))
    try:
        return Interpreter(**json.loads(last_line(result.stdout)))
    except (ValueError, TypeError):
        raise BrokenToolchain(f"{python} is not a working Python interpreter. Give one with --python.") from None


@functools.cache
def describe_interpreter(python: str) -> Interpreter:
    return ask_interpreter(python, os.environ)


def pip_command(python: str) -> list[str]:
    """Return the command of a pip that installs for `python`, which may have none of its own."""
    if describe_interpreter(python).has_pip:
        pip = [python, boot.__file__, "run_pip"]
    elif describe_interpreter(sys.executable).has_pip:
        pip = [sys.executable, boot.__file__, "run_pip", "--python", python]
    elif any_pip := shutil.which("pip3") or shutil.which("pip"):
        pip = [any_pip, "--python", python]
    else:
        raise ReproError(f"Triton is fetched and built with pip, which is missing. Run: {python} -m ensurepip")
    return [*pip, "--disable-pip-version-check", "--no-input"]


def pip_environment() -> dict[str, str]:
    """Return the user's environment, without the settings of pip that are in our way.

    A constraint that pins the user's own Triton must not keep us from another, and a quiet pip lists no versions.
    """
    settings = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_QUIET": "0"}
    return without_working_folder(os.environ) | settings


def listed_versions(output: str) -> list[str]:
    """Return the versions that `pip index versions` printed, the newest first."""
    listed = re.search(r"^Available versions: (.*)$", output, re.MULTILINE)
    return listed[1].split(", ") if listed else []


def is_out_of_reach(complaint: str) -> bool:
    """Tell from pip's stderr whether it could not connect to an index."""
    return "Retrying" in complaint


def one_index_environment(python: str, index: str) -> dict[str, str]:
    """Return an environment in which pip knows only `index`, and how the user connects to the network.

    An extra index or a folder of links could offer another project under the same name.
    """
    env = {name: value for name, value in pip_environment().items() if not name.startswith("PIP_")}
    return env | _connection_settings(python) | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index}


def _connection_settings(python: str) -> dict[str, str]:
    """Return the user's proxy, certificates and the like, as pip's variables."""
    wanted = {name: value for name, value in pip_settings(python).items() if name in _CONNECTION_SETTINGS}
    return {"PIP_" + name.upper().replace("-", "_"): value for name, value in wanted.items()}


@functools.cache
def pip_settings(python: str) -> Mapping[str, str]:
    """Return the user's settings of pip by name, from its files and its variables."""
    listing = processes.run([*pip_command(python), "config", "list"], env=pip_environment()).stdout
    settings = {}
    for section in ("global", "install", ":env:"):  # a later one wins
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)$", listing, re.MULTILINE):
            settings[name] = str(literal_value(value))
    return settings
