"""Upstream's nightly wheels. Each names its commit in its version, and only git can put them in order.

A wheel is code that we run. So pip is shown one index, and none of the user's other sources of packages.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.settings import Listener
from triton_repro.system import processes
from triton_repro.system.cache import Lock, being_made, cache_root, digest
from triton_repro.system.network import Offline, is_offline, note_download, without_passwords
from triton_repro.system.text import last_line
from triton_repro.toolchains.builds import DEFAULT_LIMIT
from triton_repro.toolchains.nightly_cache import nightlies_folder, prune_nightlies
from triton_repro.toolchains.pip import (
    describe_interpreter,
    is_out_of_reach,
    listed_versions,
    one_index_environment,
    pip_command,
)
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.sources import Opened
from triton_repro.toolchains.upstream import main_of

DEFAULT_INDEX = "https://aiinfra.pkgs.visualstudio.com/PublicPackages/_packaging/Triton-Nightly/pypi/simple/"

_HASH_DIGITS = 8
_VERSION = re.compile(rf"\d[\w.]*\+git(?P<hash>[0-9a-f]{{{_HASH_DIGITS},40}})")


class NoNightlies(Inconclusive):
    """There is no nightly to be had: the index is switched off, empty or out of reach."""


@dataclass(frozen=True)
class Nightly:
    """The wheel of one commit, as a TritonRef. Once it is closed, it may be removed to keep the cache's limit."""

    version: str
    commit: str  # the full hash
    index: str
    cache_limit: int = DEFAULT_LIMIT
    is_built: ClassVar[bool] = False

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        folder = self.folder(python)
        with contextlib.ExitStack() as stack:
            try:
                fetched_now = self._hold(stack.enter_context(Lock(folder)), python, listener)
                toolchain = Releases(python, announce=listener.say).toolchain_in(folder, is_fetched=True)
                opened = Opened(toolchain, fetched_now=fetched_now)
            except ReproError as error:
                opened = Opened(None, str(error))
            except OSError as error:
                opened = Opened(None, f"Cannot keep the nightly {self.version} in {cache_root()}: {error.strerror}.")
            yield opened

    def folder(self, python: str) -> Path:
        return _folder_of(self.index, python) / f"triton=={self.version}"

    def _hold(self, hold: Lock, python: str, listener: Listener) -> bool:
        """Have the wheel in the cache, and keep other runs from removing it. Return whether it was fetched."""
        folder = self.folder(python)
        fetched = False
        hold.share()
        if not folder.is_dir():
            hold.take()
            if not folder.is_dir():  # another run may have fetched it while we waited
                self._fetch(python, listener)
                fetched = True
            hold.share()
        os.utime(folder)
        if fetched:
            prune_nightlies(self.cache_limit)
        return fetched

    def _fetch(self, python: str, listener: Listener) -> None:
        if is_offline():
            raise Offline(f"the nightly {self.version}")
        listener.say(f"Fetching the nightly {self.version}")
        with being_made(self.folder(python)) as site:
            flags = ["--no-deps", "--no-user", "--target", str(site)]
            result = _pip(python, self.index, ["install", *flags, f"triton==={self.version}"], tmp=site.parent)
            if result.returncode:
                reason = without_passwords(last_line(result.stderr))
                raise ReproError(f"pip could not fetch the nightly {self.version}: {reason}")
            if not (site / "triton" / "__init__.py").is_file():
                raise ReproError(f"The nightly {self.version} holds no `triton` package.")
        note_download(self.version)


def nightly_index() -> str | None:
    """Return the URL of the index, or None if the user wants none."""
    return os.environ.get("REPRO_NIGHTLY_INDEX", DEFAULT_INDEX).strip() or None


def require_index() -> str:
    index = nightly_index()
    if index is None:
        raise NoNightlies("There are no nightlies, since REPRO_NIGHTLY_INDEX is empty.\nUnset it, or give it a URL.")
    return index


def hash_in(version: str) -> str | None:
    """Return the start of a commit's hash, if `version` has the shape of a nightly's."""
    named = _VERSION.fullmatch(version)
    return named["hash"] if named else None


def nightly_versions(python: str, listener: Listener) -> list[str]:
    """Return the nightlies for this Python, in no order. Where the index is out of reach, the cached ones will do.

    Raises NoNightlies if there is none.
    """
    index = require_index()
    cached = {folder.name.partition("==")[2] for folder in _folder_of(index, python).glob("triton==*")}
    try:
        return sorted({*_offered(index, python, listener), *cached})
    except NoNightlies as error:
        if not cached:
            raise
        listener.say(f"{error.cause}\nGoing on with the nightlies in the cache.")
        return sorted(cached)


def place_nightlies(versions: Iterable[str], commits: Sequence[str], limit: int = DEFAULT_LIMIT) -> list[Nightly]:
    """Return the nightlies of those `commits` that have one, in the order of the commits."""
    index = nightly_index()
    if index is None:
        return []
    starting_with: dict[str, list[str]] = {}
    for commit in commits:
        starting_with.setdefault(commit[:_HASH_DIGITS], []).append(commit)
    found = {}
    for version in versions:
        if named := _VERSION.fullmatch(version):
            alike = starting_with.get(named["hash"][:_HASH_DIGITS], [])
            matches = [commit for commit in alike if commit.startswith(named["hash"])]
            if len(matches) == 1:
                found[matches[0]] = Nightly(version, matches[0], index, limit)
    return [found[commit] for commit in commits if commit in found]


def list_nightlies(repository: Repository, python: str, listener: Listener) -> list[Nightly]:
    """Return the nightlies of the main branch, oldest first. Raises NoNightlies if there is none."""
    versions = nightly_versions(python, listener)
    commits = repository.git("rev-list", "--topo-order", "--reverse", main_of(repository), "--").split()
    if nightlies := place_nightlies(versions, commits):
        return nightlies
    raise NoNightlies(
        f"No nightly is of a commit on the main branch of {repository.path}.\n"
        "Check that REPRO_UPSTREAM and REPRO_NIGHTLY_INDEX are of the same project."
    )


def newest_nightly(repository: Repository, python: str, listener: Listener) -> Nightly:
    """Return the nightly of the latest commit of the main branch that has one. Raises NoNightlies."""
    return list_nightlies(repository, python, listener)[-1]


def _folder_of(index: str, python: str) -> Path:
    """Return the folder for the wheels of one index. Those of another are never run in their place."""
    return nightlies_folder() / f"{describe_interpreter(python).abi}-{digest(without_passwords(index).rstrip('/'))}"


def _offered(index: str, python: str, listener: Listener) -> list[str]:
    if is_offline():
        raise NoNightlies("You are offline, so the nightlies are not listed.\nRun this without --offline.")
    listener.working("Asking pip for the nightlies")
    result = _pip(python, index, ["index", "versions", "--pre", "triton"])
    if versions := list(filter(_VERSION.fullmatch, listed_versions(result.stdout))):
        return versions
    trouble = "cannot be reached" if is_out_of_reach(result.stderr) else "lists no nightly for this Python"
    raise NoNightlies(f"{without_passwords(index)} {trouble}.\nCheck the network, and REPRO_NIGHTLY_INDEX.")


def _pip(python: str, index: str, words: Sequence[str], tmp: Path | None = None) -> subprocess.CompletedProcess[str]:
    env = one_index_environment(python, index)
    if tmp:
        env["TMPDIR"] = str(tmp)
    # pip's own cache would keep a copy of each wheel, outside our limit.
    flags = ["--no-cache-dir", "--only-binary=:all:", "--retries=1"]
    return processes.run([*pip_command(python), *words, *flags], env=env)
