"""Whether we may fetch anything. It is kept in the environment, so that our child processes know it too."""

import contextlib
import os
import re
from collections.abc import Iterator

from triton_repro.model.errors import ReproError

_VARIABLE = "REPRO_OFFLINE"
_PASSWORD = re.compile(r"(?<=://)[^/@\s]*@")

_downloads: list[str] = []


class Offline(ReproError):
    """Something must be fetched, and the user has forbidden that."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The cache lacks {what}, and you are offline.\nRun this without --offline and {_VARIABLE}.")


def is_offline() -> bool:
    return os.environ.get(_VARIABLE, "").lower() not in ("", "0", "false", "no", "off")


@contextlib.contextmanager
def offline_if(*, wanted: bool) -> Iterator[None]:
    """Forbid all fetching inside the block, if that is `wanted`."""
    if not wanted or is_offline():
        yield
        return
    os.environ[_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)


def note_download(triton: str) -> None:
    _downloads.append(triton)


def downloads_so_far() -> int:
    """Return how many Tritons this process has fetched."""
    return len(_downloads)


def without_passwords(text: str) -> str:
    """Return `text` without the user names and passwords of its URLs."""
    return _PASSWORD.sub("", text)
