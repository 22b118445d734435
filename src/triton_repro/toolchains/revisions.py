"""The builds that `--repo PATH --triton REVISION` names."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.toolchains.build_errors import BuildError, Unbuilt
from triton_repro.toolchains.builds import DEFAULT_LIMIT, Build, Commit, open_build
from triton_repro.toolchains.recipes import lean_variables
from triton_repro.toolchains.repository import open_repository

_READING = threading.Lock()  # an open repository hides git's variables from the whole process


class Revisions(contextlib.ExitStack):
    """No other run removes a build until this is closed."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._named: dict[tuple[str, bool], Build] = {}
        self._holds: dict[str, contextlib.ExitStack] = {}

    def build(self, repo: str, revision: str, python: str, *, with_tool: bool = False) -> Build:
        if (revision, with_tool) not in self._named:
            commit = self._commit(repo, revision, with_tool)
            hold = self._holds.setdefault(commit.sha, self.enter_context(contextlib.ExitStack()))
            hold.close()  # or a second build of this commit, for its tool, would wait for us
            build, _ = hold.enter_context(open_build(commit, python, self._listener))
            if build.error:
                raise Unbuilt(revision, BuildError.read(build.error, build.log), "Mend that, and run this again.")
            if with_tool and not build.tool.exists():
                raise ReproError(f"The build of {revision} made no {build.tool.name}. Give --tool the path of one.")
            self._named[revision, with_tool] = build
        return self._named[revision, with_tool]

    def _commit(self, repo: str, revision: str, with_tool: bool) -> Commit:
        with _READING, open_repository(Path(repo)) as repository:
            sha = repository.resolve(revision)
            subject, lean = repository.subject(sha), bool(lean_variables(repository.setup_script(sha)))
            self._listener.say(f"{revision} is {sha[:10]} ({subject}){', in a lean build' * lean}.")
            if repository.has_edits_on(sha):
                self._listener.say(f"The uncommitted changes in {repo} are not in it. Commit them to try them.")
            origin, key = repository.origin(sha, packed=False), repository.native_key(sha)
        return Commit(sha, subject, origin, None, key, True, _cache_limit(), lean, with_tool)


def _cache_limit() -> int:
    text = os.environ.get("REPRO_CACHE_LIMIT")
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(text) * (1 << 30)) if text else DEFAULT_LIMIT) >= 0:
            return limit
    raise ReproError(f"REPRO_CACHE_LIMIT is {text}, which is not a size. Give a number of GiB.")
