"""Reads what commits change. Names of files cost nothing; their contents may have to be fetched first."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from triton_repro.system import processes
from triton_repro.toolchains.repository import Repository

_FETCH_SECONDS = 60
_PLAIN_FILE = "100"  # how its mode starts; a link, a submodule or a file that is not there has another


@dataclass(frozen=True)
class ChangedFile:
    path: str
    before: str | None  # the blob, or None if there is no such file
    after: str | None


@dataclass(frozen=True)
class Change:
    commit: str
    subject: str
    files: Sequence[ChangedFile]


@dataclass(frozen=True)
class Texts:
    """The contents of one file before and after a commit."""

    before: str
    after: str


def read_changes(repository: Repository, commits: Sequence[str]) -> list[Change]:
    """Return the files of each commit, in one call of git. A merge changes nothing by itself, so it is left out."""
    flags = ["--stdin", "-r", "--raw", "--no-abbrev", "--no-renames", "-z", "--format=%H %s"]
    fields = iter(_git(repository, commits, "diff-tree", *flags).decode(errors="replace").split("\0"))
    changes: list[Change] = []
    files: list[ChangedFile] = []
    for field in fields:
        if field.lstrip("\n").startswith(":"):
            files.append(_changed_file(field, path=next(fields)))
        elif field:
            commit, _, subject = field.partition(" ")
            files = []
            changes.append(Change(commit, subject, files))
    return changes


def _changed_file(raw_line: str, path: str) -> ChangedFile:
    old_mode, new_mode, old_blob, new_blob, _ = raw_line.lstrip("\n:").split()
    before = old_blob if old_mode.startswith(_PLAIN_FILE) else None
    after = new_blob if new_mode.startswith(_PLAIN_FILE) else None
    return ChangedFile(path, before, after)


def read_texts(repository: Repository, files: Sequence[ChangedFile], *, may_fetch: bool) -> dict[ChangedFile, Texts]:
    """Return the contents of the files that can be had. A clone without blobs fetches them all at once."""
    wanted = {blob for file in files for blob in (file.before, file.after) if blob}
    present = _present(repository, wanted)
    if may_fetch and wanted - present:
        _fetch(repository, wanted - present)
        present = _present(repository, wanted)
    texts: dict[str | None, str] = {None: ""}
    texts.update(_contents(repository, present))
    return {
        file: Texts(texts[file.before], texts[file.after])
        for file in files
        if file.before in texts and file.after in texts
    }


def _present(repository: Repository, blobs: set[str]) -> set[str]:
    """Return the blobs that the clone has. `cat-file` would fetch the others, one by one."""
    if not blobs:
        return set()
    listed = _git(repository, blobs, "rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
    return set(listed.decode().split())


def _fetch(repository: Repository, blobs: set[str]) -> None:
    """Ask for a pack of these blobs, since git then fetches them in one request. A failure leaves them missing."""
    command = ["git", "-C", str(repository.path.expanduser()), "pack-objects", "--stdout", "--quiet", "--window=0"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        _listing(blobs) as listing,
        processes.start(command, stdin=listing, **silent) as guard,
        contextlib.suppress(subprocess.TimeoutExpired),
    ):
        guard.process.wait(_FETCH_SECONDS)


def _contents(repository: Repository, blobs: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each blob with its text."""
    output = _git(repository, blobs, "cat-file", "--batch") if blobs else b""
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        blob, _, size = output[at:start].decode().split()
        end = start + int(size)
        yield blob, output[start:end].decode(errors="replace")
        at = end + 1


def _git(repository: Repository, objects: Iterable[str], *arguments: str) -> bytes:
    """Run a git command that reads names of objects."""
    with _listing(objects) as listing:
        return bytes(repository.git(*arguments, istream=listing, stdout_as_string=False, strip_newline_in_stdout=False))


@contextlib.contextmanager
def _listing(objects: Iterable[str]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as listing:
        listing.write("".join(f"{name}\n" for name in objects).encode())
        listing.seek(0)
        yield listing
