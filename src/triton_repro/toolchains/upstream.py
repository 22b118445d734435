"""Our own clone of Triton, in the cache. It has no blobs: git fetches a file when it is first read."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.settings import Listener
from triton_repro.system import processes
from triton_repro.system.cache import Lock, being_made, cache_root, digest, discard, lock
from triton_repro.system.network import Offline, is_offline, without_passwords
from triton_repro.toolchains.checkout import without_repository
from triton_repro.toolchains.repository import Repository, open_repository

DEFAULT_UPSTREAM = "https://github.com/triton-lang/triton.git"

_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_SETTINGS = (
    # Both would leave a process in the background.
    "gc.auto=0",
    "maintenance.auto=false",
    # A connection that has stalled for a minute is given up.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
)


def upstream_url() -> str:
    """Return where our clone comes from. A path becomes a URL, since git would copy all its blobs."""
    given = os.environ.get("REPRO_UPSTREAM") or DEFAULT_UPSTREAM
    path = Path(given).expanduser()
    is_a_path = ":" not in given.partition("/")[0]
    return path.resolve().as_uri() if is_a_path else given


def clones_folder() -> Path:
    return cache_root() / "clones"


@contextlib.contextmanager
def open_upstream(listener: Listener) -> Iterator[Repository]:
    """Yield our clone, which is made or brought up to date first. No other run removes it while it is open."""
    if shutil.which("git") is None:
        raise ReproError("Triton's history is read with git, which is not on your PATH. Install it.")
    url = upstream_url()
    folder = clones_folder() / digest(url)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(Lock(folder)).share()
            with lock(folder.with_suffix(".fetch")):
                _make_or_update(url, folder, listener)
            os.utime(folder)
        except OSError as error:
            raise ReproError(
                f"Cannot keep a clone of Triton in {cache_root()}: {error.strerror}.\n"
                "Set REPRO_CACHE_DIR to a writable folder."
            ) from None
        yield stack.enter_context(open_repository(folder, is_ours=True))


def main_of(repository: Repository) -> str:
    """Return the last commit of the main branch, or of the default branch where there is no such one."""
    try:
        return repository.resolve("main")
    except ReproError:
        return repository.resolve("HEAD")


def _make_or_update(url: str, folder: Path, listener: Listener) -> None:
    if not (folder / "HEAD").is_file():
        _clone(url, folder, listener)
    elif not is_offline():
        listener.working("Updating the clone of Triton")
        if error := _git("--git-dir", str(folder), "fetch", "--quiet", "--prune", "origin", *_REFS):
            listener.say(f"Cannot update the clone of Triton: {error}\nGoing on with the commits that it has.")


def _clone(url: str, folder: Path, listener: Listener) -> None:
    if is_offline():
        raise Offline("a clone of Triton")
    shown = without_passwords(url)
    listener.say(f"Cloning the history of {shown} (once; it is kept in {cache_root()})")
    discard(folder)
    flags = ["--quiet", "--bare", "--filter=blob:none", "--template=", *(f"--config={each}" for each in _SETTINGS)]
    with being_made(folder) as clone:
        if error := _git("-c", "clone.defaultRemoteName=origin", "clone", *flags, "--", url, str(clone)):
            raise Inconclusive(
                f"Cannot clone {shown}: {error}\n"
                "Check the network, or set REPRO_UPSTREAM to a mirror or to the path of a clone."
            )


def _git(*arguments: str) -> str | None:
    """Run git, which may ask for no password. Return its first error if it fails."""
    env = without_repository(dict(os.environ)) | {"GIT_TERMINAL_PROMPT": "0"}
    result = processes.run(["git", *arguments], env=env)
    if result.returncode == 0:
        return None
    errors = [line for line in result.stderr.splitlines() if line and not line.startswith("warning:")]
    return without_passwords(errors[0]) if errors else f"git exited with {result.returncode}"
