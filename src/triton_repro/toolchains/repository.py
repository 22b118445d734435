"""The user's git repository, which is only ever read."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.system.cache import digest
from triton_repro.system.network import is_offline, without_passwords
from triton_repro.toolchains.checkout import REPOSITORY_VARIABLES, Origin
from triton_repro.toolchains.file_roles import LLVM_PINS, is_native

COMMIT_LIMIT = 20_000  # between the ends; the search keeps a bit for each pair of them

_NIGHTLY = re.compile(r"v?\d[\w.]*\+(?:.{0,100}git)?([0-9a-f]{7,40})\b.*")
_LACKS_A_FILE = re.compile(r"promisor|lazy fetch|unable to read")


@contextlib.contextmanager
def open_repository(path: Path, *, is_ours: bool = False) -> Iterator[Repository]:
    """Yield the repository at `path`. It `is_ours` if it is the clone in our cache."""
    if shutil.which("git") is None:
        raise ReproError("--repo needs git, which is not on your PATH. Install it.")
    import git  # not before that check: GitPython fails to import without the program

    advice = "Give the folder of a clone of Triton."
    with contextlib.ExitStack() as stack:
        # GitPython reads these itself, and cannot keep them from its children.
        hidden = {name: os.environ.pop(name) for name in REPOSITORY_VARIABLES if name in os.environ}
        stack.callback(os.environ.update, hidden)
        try:
            repo = stack.enter_context(git.Repo(path.expanduser().absolute(), expand_vars=False))
        except git.NoSuchPathError:
            raise ReproError(f"--repo {path}: no such folder. {advice}") from None
        except git.InvalidGitRepositoryError:
            raise ReproError(f"--repo {path}: this is not the top of a git repository. {advice}") from None
        if is_offline():  # a clone without blobs would fetch each file that is read
            repo.git.update_environment(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="none")
        repository = Repository(repo, path, is_ours=is_ours)
        try:
            yield repository
        except git.GitCommandError as error:
            reason = str(error.stderr).strip().removeprefix("stderr: ").strip("'")
            if repository.lacks_a_file(error):
                raise _files_missing(path, reason) from None
            raise ReproError(f"git cannot read {path}: {reason}\nFix the repository, or clone it again.") from None


def _files_missing(path: Path, reason: str) -> Inconclusive:
    fact = f"The clone {path} lacks some files of a commit"
    if is_offline():
        return Inconclusive(f"{fact}, and you are offline.\nRun this without --offline and REPRO_OFFLINE.")
    first_line = without_passwords(reason).partition("\n")[0]
    return Inconclusive(f"{fact}, and git cannot fetch them: {first_line}\nCheck the network, and run this again.")


class Repository:
    """Commits are named by their full hashes."""

    def __init__(self, repo: Any, path: Path, *, is_ours: bool = False) -> None:
        self._repo = repo
        self._is_ours = is_ours
        self.path = path
        self._folder = Path(repo.common_dir).resolve()
        shallow = self._folder / "shallow"
        self._cut_off = shallow.read_text().split() if shallow.exists() else []
        self._native_keys: dict[tuple[str, bytes], str] = {}
        self._pins: dict[str, dict[str, str]] = {}
        self._texts: dict[str, str | None] = {}  # by blob

    @property
    def is_partial(self) -> bool:
        """Tell whether it lacks files, which git fetches when they are read."""
        return any((self._folder / "objects" / "pack").glob("*.promisor"))

    def lacks_a_file(self, error: Exception) -> bool:
        """Tell whether git failed for a file that the clone lacks and cannot fetch."""
        return self.is_partial and _LACKS_A_FILE.search(str(getattr(error, "stderr", ""))) is not None

    def git(self, command: str, *arguments: str, **options: Any) -> Any:
        """Run a git command and return its output, whatever the user's settings for signatures and colours."""
        settings = ("-c", "log.showSignature=false", "-c", "color.ui=false", "-c", "core.quotePath=false")
        return self._repo.git.execute(["git", *settings, command, *arguments], **options)

    def resolve(self, revision: str) -> str:
        """Return the commit of a revision, a release's tag, a branch that only a remote has, or a nightly."""
        names = [revision, f"v{revision}"]
        names += [f"{remote}/{revision}" for remote in self.git("remote").split()]
        if nightly := _NIGHTLY.fullmatch(revision):
            names.append(nightly[1])
        for name in names:
            if name.startswith("-"):  # git before 2.30 has no --end-of-options here
                continue
            found = self.git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", with_exceptions=False)
            if re.fullmatch(r"[0-9a-f]+", found):
                return str(found)
        if self._is_ours:
            raise ReproError(
                f"Our clone of upstream has no revision {revision}.\n"
                "Check its spelling, or give a clone that has it with --repo PATH."
            )
        fetch = "--unshallow --tags" if self._cut_off else "--all --tags"
        raise ReproError(f"{self.path} has no revision {revision}. Check its spelling, or run: {self._fetch(fetch)}")

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        return bool(self._repo.is_ancestor(ancestor, commit))

    def merge_bases(self, old: str, new: str) -> list[str]:
        bases: list[str] = self.git("merge-base", "--all", old, new, with_exceptions=False).split()
        if not bases:
            self._refuse_shallow(self._cut_off)
            raise ReproError(f"{old[:10]} and {new[:10]} have no commit in common. Give two revisions of one history.")
        return bases

    def parents_between(self, old: str, new: str) -> dict[str, list[str]]:
        """Return the parents of each commit that `new` has and `old` lacks. Parents come before children."""
        lines = self.git(
            "rev-list", "--topo-order", "--parents", f"--max-count={COMMIT_LIMIT + 1}", new, f"^{old}", "--"
        )
        parents = {commit: rest for commit, *rest in map(str.split, reversed(lines.splitlines()))}
        if len(parents) > COMMIT_LIMIT:
            raise ReproError(f"The range has more than {COMMIT_LIMIT:,} commits, the limit. Bisect the releases first.")
        self._refuse_shallow([commit for commit in self._cut_off if commit in parents])
        return parents

    def earlier(self, commit: str, steps: int) -> str | None:
        """Go back `steps` first parents, or as far as they go. Return None if there is no parent."""
        line = self.git("rev-list", "--first-parent", f"--max-count={steps + 1}", commit, "--").split()
        return line[-1] if len(line) > 1 else None

    def subject(self, commit: str) -> str:
        summary = self._repo.commit(commit).summary
        return summary.decode(errors="replace") if isinstance(summary, bytes) else str(summary)

    def date(self, commit: str) -> str:
        return str(self._repo.commit(commit).committed_datetime.date())

    def have_same_files(self, commit: str, other: str) -> bool:
        return bool(self._repo.commit(commit).tree.binsha == self._repo.commit(other).tree.binsha)

    def native_key(self, commit: str) -> str:
        """Return a digest of the files that feed the native library."""
        return self._native_key(self._repo.commit(commit).tree)

    def llvm_pins(self, commit: str) -> dict[str, str]:
        """Return the LLVM commit that each pin names, by file."""
        if commit in self._pins:
            return self._pins[commit]
        pins = self._pins[commit] = {}
        for path in LLVM_PINS:
            text = self.text_of(commit, path)
            if text is None:
                continue
            with contextlib.suppress(KeyError, ValueError, TypeError):
                pins[path] = str(json.loads(text)["llvm_hash"]) if path.endswith(".json") else text.strip()
        return pins

    def setup_script(self, commit: str) -> str:
        """Return the text of a commit's setup.py, in either layout."""
        return self.text_of(commit, "setup.py") or self.text_of(commit, "python/setup.py") or ""

    def text_of(self, commit: str, path: str) -> str | None:
        """Return a file of a commit, or None if the commit has none or the clone cannot get it."""
        try:
            blob = (self._repo.commit(commit).tree / path).hexsha
        except KeyError:
            return None
        if blob not in self._texts:
            # Not through GitPython's one process for all objects, which a failed fetch would end.
            raw = {"stdout_as_string": False, "with_extended_output": True, "with_exceptions": False}
            status, data, _ = self.git("cat-file", "blob", blob, **raw)
            self._texts[blob] = None if status else data.decode(errors="replace")
        return self._texts[blob]

    def has_edits_on(self, commit: str) -> bool:
        """Tell whether `commit` is checked out, with tracked files changed."""
        if self.git("rev-parse", "HEAD", with_exceptions=False) != commit:
            return False
        only_reading = {"GIT_OPTIONAL_LOCKS": "0"}
        return bool(self.git("status", "--porcelain", "--untracked-files=no", env=only_reading, with_exceptions=False))

    def github_project(self) -> str | None:
        """Return `owner/name` on GitHub. A fork's remote is usually `origin`, and its pull requests are upstream's."""
        for remote in ("upstream", "origin"):
            url = self.git("config", "--get", f"remote.{remote}.url", with_exceptions=False)
            if found := re.search(r"\bgithub\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", url):
                return found[1]
        return None

    def origin(self, commit: str, *, packed: bool) -> Origin:
        """Say where a checkout gets the objects of `commit`. With `packed`, they travel along, for another machine.

        Those of a partial clone always do, since only that clone can fetch the files that it lacks.
        """
        tags = self.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", strip_newline_in_stdout=False)
        return Origin(
            objects=str(self._folder / "objects"),
            object_format="sha256" if len(commit) == 64 else "sha1",
            shallow="".join(f"{sha}\n" for sha in self._cut_off),
            tags=tags,
            pack=self._pack(commit) if packed or self.is_partial else None,
        )

    def _pack(self, commit: str) -> bytes:
        """Pack the files of one commit, and its history without the files of other commits."""
        entries = map(str.split, self.git("ls-tree", "-r", "-t", commit).splitlines())
        objects = [sha for _, kind, sha, *_ in entries if kind != "commit"]  # a submodule is not ours to send
        objects += [self._repo.commit(commit).tree.hexsha, *self.git("rev-list", commit, "--").split()]
        with tempfile.TemporaryFile() as listing:
            listing.write("".join(f"{sha}\n" for sha in objects).encode())
            listing.seek(0)
            raw = {"stdout_as_string": False, "strip_newline_in_stdout": False}
            return bytes(self.git("pack-objects", "--stdout", "--quiet", istream=listing, **raw))

    def _native_key(self, tree: Any) -> str:
        """Return a digest of the native files under a folder, or nothing for a subfolder that has none."""
        known_as = (tree.path, tree.binsha)  # commits share most folders, so each is read once
        if known_as not in self._native_keys:
            parts = []
            for item in tree:
                if item.type != "tree":
                    if is_native(item.path):
                        parts.append(f"{item.hexsha} {item.path}")
                elif key := self._native_key(item):
                    parts.append(f"{key} {item.path}")
            is_the_root = not tree.path
            self._native_keys[known_as] = digest(parts) if parts or is_the_root else ""
        return self._native_keys[known_as]

    def _refuse_shallow(self, cut_off: list[str]) -> None:
        if cut_off:
            raise ReproError(
                f"{self.path} is a shallow clone, and lacks the history between the ends. "
                f"Run: {self._fetch('--unshallow --tags')}"
            )

    def _fetch(self, flags: str) -> str:
        return f"git -C {shlex.quote(str(self.path))} fetch {flags}"
