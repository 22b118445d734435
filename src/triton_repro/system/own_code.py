"""Tells one state of this package's code from another. The version does not, since it stays while the code changes."""

import functools
import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def code_digest() -> str:
    """Return a digest of this package's code, which is the same wherever and whenever that code was installed.

    It belongs in the key of every stored answer that is used again without a check.
    """
    return digest_of_package(_PACKAGE)


def digest_of_package(folder: Path) -> str:
    """Return a digest of the names and contents of the Python files under `folder`."""
    total = hashlib.sha256()
    for path in sorted(folder.rglob("[!.]*.py")):  # an editor's lock files start with a dot
        total.update(path.relative_to(folder).as_posix().encode())
        total.update(hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()[:16]
