"""Upstream for the machine of fake_triton.py: a real repository with one commit a day, and played nightlies."""

import os
import subprocess

from support.fake_triton import _Finished, _write_triton
from triton_repro.system import processes

INDEX = "http://127.0.0.1:9/nightlies/"  # pip is played, so nothing connects to it


class Upstream:
    """The commit at index N is from day N + 1 of March 2026. It and its nightly behave as `releases[N]`."""

    def __init__(self, folder, releases, machine, monkeypatch):
        self.folder = folder
        self.fetched = []
        self._machine = machine
        folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("config", "uploadpack.allowFilter", "true")
        self.commits = [self._commit(day, release) for day, release in enumerate(releases, 1)]
        self.nightlies = [f"{each}+git{commit[:8]}" for each, commit in zip(releases, self.commits, strict=True)]
        self.listed = list(self.nightlies)
        monkeypatch.setenv("REPRO_UPSTREAM", str(folder))
        monkeypatch.setenv("REPRO_NIGHTLY_INDEX", INDEX)
        monkeypatch.setattr(processes, "start", self._start)

    def git(self, *arguments, **variables):
        command = ["git", "-C", self.folder, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, **variables}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def _commit(self, day, release):
        (self.folder / "VERSION").write_text(release)
        (self.folder / "Pipeliner.cpp").write_text(str(day))
        self.git("add", ".")
        noon = f"2026-03-{day:02}T12:00:00Z"
        self.git("commit", "-m", f"Change {day}", GIT_AUTHOR_DATE=noon, GIT_COMMITTER_DATE=noon)
        return self.git("rev-parse", "HEAD")

    def _start(self, command, **options):
        if command[0] == "git":
            return processes.Guard(["run", *command], **options)
        if (options.get("env") or {}).get("PIP_INDEX_URL") != INDEX:
            return self._machine.start(command, **options)
        if "index" in command:
            return _Finished(0, f"Available versions: {', '.join(sorted(self.listed))}\n")
        (version,) = [word.removeprefix("triton===") for word in command if word.startswith("triton===")]
        self.fetched.append(version)
        _write_triton(self.folder / command[command.index("--target") + 1], version)
        return _Finished(0)
