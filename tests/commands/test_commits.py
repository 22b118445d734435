"""`repro bisect` over the commits of a real git repository, whose builds are played."""

import os
import subprocess
from pathlib import Path

from support.bundles import manifest_of
from support.transcripts import assert_printed

FLAGS = "--repo triton --build make"
_SAME_HASHES = {  # on every machine, and in every run
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    "GIT_AUTHOR_DATE": "2025-01-02T12:00:00Z",
    "GIT_COMMITTER_DATE": "2025-01-02T12:00:00Z",
}


def git(*arguments):
    command = ["git", "-C", "triton", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    env = {"PATH": os.environ["PATH"], **_SAME_HASHES}
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()


def history(*versions):
    """Make a commit that behaves as each release, or that does not build. Return their hashes."""
    Path("triton").mkdir()
    git("init")
    for number, version in enumerate(versions):
        Path("triton/VERSION").write_text(version)
        Path("triton/NUMBER").write_text(str(number))
        git("add", ".")
        git("commit", "-m", f"Change the pipeliner (#{100 + number})")
        git("tag", f"c{number}")
    return git("rev-list", "--reverse", "HEAD").split()


def test_the_commit_is_named_and_saved_and_its_builds_are_kept(repro, crash_bundle):
    commits = history("3.4.0", "3.4.0", "3.5.0", "3.6.0")
    git("tag", "v3.6.0")
    ran = repro(f"bisect c0..c3 {FLAGS}")
    assert (ran.code, manifest_of()["bisect"]["culprit"]) == (0, commits[2])
    built = {entry["name"] for entry in repro("cache list --json").json["entries"] if entry["part"] == "builds"}
    assert built == {commit[:10] for commit in commits[1:3]}  # the result needs neither end
    assert git("status", "--porcelain") == ""
    assert_printed("bisect-commits", ran)


def test_a_commit_that_does_not_build_leaves_a_range(repro, crash_bundle):
    commits = history("3.6.0", "broken", "3.7.0")
    ran = repro(f"bisect c0..c2 --fixed {FLAGS}")
    result = manifest_of()["bisect"]
    assert (ran.code, result["culprit"], result["candidates"]) == (125, None, commits[1:])
    assert_printed("bisect-hidden", ran)
