"""Finds what gives away this machine: paths, its name and its user's name."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import msgspec

from triton_repro.system.homes import home_paths

T = TypeVar("T")

# Compilers quote paths, so they may hold spaces. A bare one, in a message or a comment, may not.
_QUOTED_FOLDER = re.compile(r"""(?<=["'])/(?:[\w.~-][^"'\n/]*/){1,64}(?=[\w.~-][^"'\n]*["'])""")
_BARE_FOLDER = re.compile(r"(?<![^\s(=,:`])/(?:[\w.+=@~-]+/){1,64}(?=[\w.+-])")
_DEBUG_FOLDER = re.compile(r'(?<=directory: ")[^"\n]*(?=")')
# These say nothing about anyone, and are words of compilers too.
_COMMON_NAMES = {"root", "user", "admin", "localhost", "runner", "ubuntu", "triton", "test", "build", "linux", "main"}


def without_paths(text: str) -> str:
    """Replace each absolute path in `text` by the name of its file."""
    text = _DEBUG_FOLDER.sub(".", text)
    text = _QUOTED_FOLDER.sub("", text)
    text = _BARE_FOLDER.sub("", text)
    home = os.path.expanduser("~").strip("/")
    # The frames of a Triton that was built here name its files without the leading slash.
    return re.sub(rf"(?<![\w/])/?{re.escape(home)}/", "~/", text) if "/" in home else text


def without_paths_in(data: T) -> T:
    """Return a copy of `data` with no path in any of its strings, however deep they lie."""
    return cast(T, _cleaned(data))


def _cleaned(data: Any) -> Any:
    if isinstance(data, str):
        return data if isinstance(data, enum.Enum) else without_paths(data)
    if isinstance(data, Mapping):
        return {key: _cleaned(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_cleaned(value) for value in data]
    if isinstance(data, tuple):
        return tuple(_cleaned(value) for value in data)
    if isinstance(data, msgspec.Struct):
        return msgspec.structs.replace(data, **_cleaned(msgspec.structs.asdict(data)))
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
        return dataclasses.replace(data, **_cleaned(fields))
    return data


def home_paths_in(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return each path under a home folder that a bundle still holds, with the first file that has it."""
    found: dict[str, str] = {}
    for name, data in files.items():
        if name not in ("issue.md", "report.html"):  # these are made from the others
            for path in home_paths(data.decode(errors="replace")):
                found.setdefault(path, name)
    return found


def traces_of_this_machine(texts: Iterable[str]) -> list[str]:
    """Name what the user's own code may still give away. Removing it there would change the compile."""
    traces = {"this machine's name": socket.gethostname()}
    with contextlib.suppress(KeyError, OSError):
        traces["your user name"] = getpass.getuser()
    text = "\n".join(texts)
    return [what for what, word in traces.items() if _gives_away(word, text)]


def _gives_away(word: str, text: str) -> bool:
    if len(word) <= 3 or word in _COMMON_NAMES:
        return False
    return re.search(rf"(?<![A-Za-z]){re.escape(word)}", text) is not None
