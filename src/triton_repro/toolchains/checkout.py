"""A private checkout in the cache. It reads the objects of the user's repository, and never writes there."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.system import processes
from triton_repro.system.cache import cache_root, digest, lock

# These would point git back at the user's repository, as they do inside a hook or `git bisect run`.
REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_PREFIX"),
)
_SETTINGS = ("core.hooksPath=/dev/null", "core.autocrlf=false", "core.fsmonitor=false", "gc.auto=0")


class CheckoutFailed(Exception):
    pass


@dataclass(frozen=True)
class Origin:
    """Where a commit's objects come from."""

    objects: str  # the repository's folder of objects; on another machine it serves only as a name
    object_format: str
    shallow: str  # the commits whose parents a shallow clone lacks
    tags: str  # as lines of packed-refs, for a build that asks `git describe`
    pack: bytes | None = field(default=None, repr=False)  # the objects themselves, where that folder will not do


def checkouts_folder() -> Path:
    return cache_root() / "checkouts"


@contextlib.contextmanager
def open_checkout(origin: Origin, recipe_key: str) -> Iterator[Checkout]:
    """Yield the first checkout that no other run is using. It stays, so that the next build is incremental."""
    for number in itertools.count():
        folder = checkouts_folder() / f"{digest(origin.objects, recipe_key)}-{number}"
        with lock(folder, wait=False) as ours:
            if ours:
                yield Checkout(folder, origin)
                return


class Checkout:
    def __init__(self, folder: Path, origin: Origin) -> None:
        self.folder = folder  # holds the tree, and whatever a build keeps beside it
        self.tree = folder / "tree"
        self._origin = origin

    def switch_to(self, commit: str) -> None:
        """Check out `commit`. Only the files that differ are touched, and untracked ones stay."""
        try:
            self._switch_to(commit)
        except CheckoutFailed:  # a killed run or a build may have damaged it
            shutil.rmtree(self.tree, ignore_errors=True)
            self._switch_to(commit)
        os.utime(self.folder)

    def clean(self, *keep: str) -> None:
        """Remove the untracked files, but for those that match a pattern in `keep`."""
        self._git("clean", "-ffdxq", *(f"--exclude={pattern}" for pattern in keep))

    def files(self) -> list[str]:
        return self._git("ls-files", "-z").split("\0")[:-1]

    def blobs(self) -> dict[str, str]:
        """Return the mode and hash of each file, by its path."""
        entries = (entry.partition("\t") for entry in self._git("ls-files", "--stage", "-z").split("\0")[:-1])
        return {path: blob for blob, _, path in entries}

    def _switch_to(self, commit: str) -> None:
        origin = self._origin
        git_folder = self.tree / ".git"
        self.tree.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet", "--template=")
        for stale in git_folder.glob("*.lock"):
            stale.unlink()
        if origin.shallow:
            (git_folder / "shallow").write_text(origin.shallow)
        else:
            (git_folder / "shallow").unlink(missing_ok=True)
        if origin.pack is None:
            (git_folder / "objects" / "info" / "alternates").write_text(f"{origin.objects}\n")
            (git_folder / "packed-refs").write_text(origin.tags)
        else:
            pack = git_folder / "objects" / "pack" / f"pack-{commit}.pack"
            pack.with_suffix(".idx").unlink(missing_ok=True)
            pack.write_bytes(origin.pack)
            self._git("index-pack", str(pack))
        self._git("checkout", "--quiet", "--force", "--detach", commit)

    def _git(self, *arguments: str) -> str:
        """Run git in the tree, and return its output."""
        if shutil.which("git") is None:
            raise CheckoutFailed("git is not on the PATH")
        import git  # not before that check: GitPython fails to import without the program

        # GitPython can add variables, but cannot remove any, so `env` does both.
        command = ["env", *(f"-u{name}" for name in REPOSITORY_VARIABLES)]
        # Naming the folder keeps git from finding a repository above the cache, if ours is damaged.
        command += ["GIT_DIR=.git"]
        # We write its files ourselves, whatever formats the user prefers. An old git would refuse these as flags.
        command += [f"GIT_DEFAULT_HASH={self._origin.object_format}", "GIT_DEFAULT_REF_FORMAT=files"]
        command += ["git", "-C", str(self.tree)]
        for setting in _SETTINGS:
            command += ["-c", setting]
        # It needs a guard: a git that outlived us would change the tree after another run has taken its lock.
        with processes.guarded([*command, *arguments]) as (words, popen_options):
            status, output, errors = git.Git().execute(
                words, with_extended_output=True, with_exceptions=False, **popen_options
            )
        if status or "error:" in errors:  # a checkout that cannot read a file may still exit with 0
            raise CheckoutFailed(f"git {arguments[0]}: {errors.strip()}")
        return str(output)


def without_repository(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in REPOSITORY_VARIABLES}
