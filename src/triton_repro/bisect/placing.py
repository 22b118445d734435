"""Where a release lies in a clone: at its tag, or else on its release branch."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

from packaging.version import Version

from triton_repro.model.errors import ReproError
from triton_repro.toolchains.file_roles import installed_path
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.upstream import main_of


def tagged(repository: Repository, release: Version) -> str | None:
    """Return the commit of a release's tag, if the clone has that."""
    return _first_known(repository, f"refs/tags/v{in_full(release)}", f"refs/tags/v{release}")


def branch_tip(repository: Repository, release: Version) -> str | None:
    """Return the last commit of the branch from which a release was made, if the clone has that."""
    return _first_known(repository, f"release/{release.major}.{release.minor}.x")


def with_the_files_of(repository: Repository, tip: str, wheel: Path) -> list[str]:
    """Return the commits of a release branch whose Python files are those in the folder `wheel`, oldest first.

    No file is fetched for it, since git names each by its digest.
    """
    own = repository.git("rev-list", "--first-parent", "--reverse", tip, f"^{main_of(repository)}", "--").split()
    branch_point = repository.earlier(own[0], 1) if own else tip
    in_the_wheel = {str(path.relative_to(wheel)): _blob_id(path) for path in wheel.glob("triton/**/*.py")}

    def fits(commit: str) -> bool:
        files = _installed_files(repository, commit)
        shared = files.keys() & in_the_wheel.keys()  # a wheel may leave a part out
        return bool(shared) and all(files[path] == in_the_wheel[path] for path in shared)

    return [commit for commit in [branch_point, *own] if commit and fits(commit)]


def in_full(release: Version) -> str:
    """Return 3.6.0 for 3.6."""
    return f"{release.major}.{release.minor}.{release.micro}"


def _first_known(repository: Repository, *revisions: str) -> str | None:
    for revision in revisions:
        with contextlib.suppress(ReproError):
            return repository.resolve(revision)
    return None


def _installed_files(repository: Repository, commit: str) -> dict[str, str]:
    """Return the blob of each file that a wheel has as it is, by its place in the wheel."""
    files = {}
    for entry in repository.git("ls-tree", "-r", commit).splitlines():
        facts, _, path = entry.partition("\t")
        if place := installed_path(path):
            files[place] = facts.split()[2]
    return files


def _blob_id(path: Path) -> str:
    data = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
