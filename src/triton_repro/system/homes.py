"""Paths under somebody's home folder. They give away a name, and often a project."""

import contextlib
import functools
import os
import pwd
import re
from pathlib import PurePosixPath

_PATH = re.compile(r"""(?<![\w.~/-])(?:-[A-Z])?(/[^\s'"`\\,:;()<>\[\]{}]*)""")
_HOLDS_HOMES = re.compile(r"homes?\d*|[Uu]sers")
_FIRST_PERSON = 1000  # lower user numbers belong to the system


def home_paths(text: str) -> list[str]:
    """Return each path in `text` that lies in a home folder, of this machine or another, the longest first."""
    paths = {path for path in _PATH.findall(text) if _is_in_a_home(path)}
    return sorted(paths, key=lambda path: (-len(path), path))


def _is_in_a_home(path: str) -> bool:
    if any(_HOLDS_HOMES.fullmatch(folder) for folder in PurePosixPath(path).parts[:-1]):
        return True
    return f"{path}/".startswith((*_homes_of_this_machine(), *_as_prefix(os.path.expanduser("~"))))


@functools.cache
def _homes_of_this_machine() -> tuple[str, ...]:
    homes = ["/root/"]
    with contextlib.suppress(OSError):
        for user in pwd.getpwall():
            if user.pw_uid >= _FIRST_PERSON:
                homes += _as_prefix(user.pw_dir)
    return tuple(homes)


def _as_prefix(home: str) -> list[str]:
    """Return the prefix of the paths in `home`, or none where a container has `/` for a home."""
    return [f"{home.rstrip('/')}/"] if home.strip("/") else []
