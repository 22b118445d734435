"""The source of Tritons that `--repo PATH --triton REVISION` adds."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.toolchains.builds import DEFAULT_LIMIT, Commit
from triton_repro.toolchains.lean.tricks import lean_variables
from triton_repro.toolchains.repository import open_repository
from triton_repro.toolchains.sources import BuiltCommit, Folder, Opened

_RELEASE_NUMBER = re.compile(r"v?\d+(?:\.\d+)+")
_READING = threading.Lock()  # an open repository hides git's variables from the whole process


@dataclass(frozen=True)
class Clone:
    """The user's clone of Triton, as a source."""

    repo: str
    under_test: str | None  # what --triton names

    def resolve(self, name: str | None) -> Revision | None:
        """Take --triton for a revision, and also any other name that is no release number and no folder."""
        if name == self.under_test:
            return self.revision_under_test()
        if name is None or _RELEASE_NUMBER.fullmatch(name) or Folder.resolve(name):
            return None
        return Revision(self.repo, name)

    def revision_under_test(self, *, with_tool: bool = False) -> Revision:
        if not self.repo or not self.under_test:
            raise ReproError("--repo PATH builds the revision that --triton names. Give both, as in --triton HEAD.")
        return Revision(self.repo, self.under_test, with_tool)


@dataclass(frozen=True)
class Revision:
    """A commit of a clone, by any name that git knows. Its build is lean, and one that failed is tried again."""

    repo: str
    name: str
    with_tool: bool = False  # whether its triton-opt is needed too
    is_built: ClassVar[bool] = True

    @contextlib.contextmanager
    def open(self, python: str, listener: Listener) -> Iterator[Opened]:
        with BuiltCommit(self._commit(listener)).open(python, listener) as opened:
            yield opened

    def _commit(self, listener: Listener) -> Commit:
        """Look the revision up, and tell the user what will be built."""
        with _READING, open_repository(Path(self.repo)) as repository:
            sha = repository.resolve(self.name)
            commit = Commit(
                sha,
                repository.subject(sha),
                repository.origin(sha, packed=False),
                command=None,
                native_key=repository.native_key(sha),
                retry_failed=True,
                cache_limit=cache_limit(),
                lean=bool(lean_variables(repository.setup_script(sha))),
                with_tool=self.with_tool,
            )
            kind = ", in a lean build" if commit.lean else ""
            listener.say(f"{self.name} is {sha[:10]} ({commit.subject}){kind}.")
            if repository.has_edits_on(sha):
                listener.say(f"The uncommitted changes in {self.repo} are not in it. Commit them to try them.")
        return commit


def cache_limit() -> int:
    """Return the bytes that kept builds may take."""
    text = os.environ.get("REPRO_CACHE_LIMIT")
    if not text:
        return DEFAULT_LIMIT
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(text) * (1 << 30))) >= 0:
            return limit
    raise ReproError(f"REPRO_CACHE_LIMIT is {text}, which is not a size. Give a number of GiB.")
