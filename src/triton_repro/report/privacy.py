"""Keeps this machine out of a bundle."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from typing import Any

from triton_repro.system.homes import home_paths

# Compilers quote paths, so they may hold spaces. A bare one, in a message or a comment, may not.
_QUOTED_FOLDER = re.compile(r"""(?<=["'])/(?:[\w.~-][^"'\n/]*/){1,64}(?=[\w.~-][^"'\n]*["'])""")
_BARE_FOLDER = re.compile(r"(?<![^\s(=,:`])/(?:[\w.+=@~-]+/){1,64}(?=[\w.+-])")
_DEBUG_FOLDER = re.compile(r'(?<=directory: ")[^"\n]*(?=")')
# These say nothing about anyone, and are words of compilers too.
_COMMON_NAMES = {"root", "user", "admin", "localhost", "runner", "ubuntu", "triton", "test", "build", "linux", "main"}


def without_paths(text: str) -> str:
    """Each absolute path becomes the name of its file."""
    text = _BARE_FOLDER.sub("", _QUOTED_FOLDER.sub("", _DEBUG_FOLDER.sub(".", text)))
    home = os.path.expanduser("~").strip("/")
    # The frames of a Triton that was built here name its files without the leading slash.
    return re.sub(rf"(?<![\w/])/?{re.escape(home)}/", "~/", text) if "/" in home else text


def scrubbed(data: Any) -> Any:
    """JSON data with no paths in its strings."""
    if isinstance(data, Mapping):
        return {key: scrubbed(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [scrubbed(value) for value in data]
    return without_paths(data) if isinstance(data, str) else data


def home_paths_in(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return each path under a home folder that a bundle still holds, with the first file that has it."""
    found: dict[str, str] = {}
    for name, data in files.items():
        if name not in ("issue.md", "report.html"):  # these are made from the others
            for path in home_paths(data.decode(errors="replace")):
                found.setdefault(path, name)
    return found


def traces_of_this_machine(texts: Iterable[str]) -> list[str]:
    """What the user's own code may still give away. We cannot remove it there, since that changes the compile."""
    traces = {"this machine's name": socket.gethostname()}
    with contextlib.suppress(KeyError, OSError):
        traces["your user name"] = getpass.getuser()
    text = "\n".join(texts)
    return [
        what
        for what, word in traces.items()
        if len(word) > 3 and word not in _COMMON_NAMES and re.search(rf"(?<![A-Za-z]){re.escape(word)}", text)
    ]
