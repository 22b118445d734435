"""Commits that change the pass list of a real wheel, so that every crash here is Triton's own."""

import json
import shlex

import pytest

from support import CorpusCase, repro, repro_command
from support.histories import crashing_history, git, rough_history, wheel_build
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_500_commits_with_unbuildable_ones_and_another_crash(tmp_path, bundle):
    history = rough_history(tmp_path / "triton")
    git(history.folder, "bisect", "start", "v1.1.0", "v1.0.0")
    (history.folder / "number").write_text("the user's own work")
    before = snapshot(history.folder)
    counter = tmp_path / "builds"
    command = ["bisect", "v1.0.0..v1.1.0", bundle, "--repo", history.folder, "--build", wheel_build(counter), "--json"]

    first = repro(*command)

    assert first.returncode == 0, first.stderr
    result = json.loads(first.stdout)
    assert (result["culprit"], result["candidates"], result["parent"]) == (history[317], [history[317]], history[316])
    built = counter.read_text().split()
    assert result["builds"] == len(built) == len(set(built)) <= 16
    assert "other" in {step["outcome"] for step in result["steps"]}
    assert result["confirmed"]
    assert result["commit"] == {
        "hash": history[317],
        "subject": "Change 317 (#1317)",
        "date": "2023-11-14",
        "pull_request": 1317,
        "url": None,
        "first_release": "v1.1.0",
        "released_as": None,
        "release_is_sure": True,
        "llvm": [{"file": "cmake/llvm-hash.txt", "before": "a" * 40, "after": "b" * 40}],
    }
    assert f"It moves LLVM from {'a' * 40} to {'b' * 40}" in first.stderr
    diff = "--- parent\n+++ commit\n-(it does not fail)\n+(it fails)\n"
    assert result["first_difference"] == {"stage": "ttgir", "pass": "tritongpu-pipeline", "diff": diff}
    saved = read_bundle(bundle)
    assert saved.manifest["bisect"] == result
    assert history[317][:10] in saved.files["issue.md"].decode()
    assert snapshot(history.folder) == before

    again = json.loads(repro(*command).stdout)

    assert (again["culprit"], again["builds"]) == (history[317], 0)
    assert counter.read_text().split() == built


def test_a_script_is_captured_on_the_failing_end(tmp_path):
    history = crashing_history(tmp_path / "triton", 3, 2, unbuildable=[1])
    script = CorpusCase("pipelined-branch-dot").small
    build = wheel_build(tmp_path / "builds")

    ran = repro(
        "bisect", "1.0.0..main", script, "--target", "cuda:86", "--repo", history.folder, "--build", build, "--json"
    )

    result = json.loads(ran.stdout)
    assert (ran.returncode, result["culprit"], result["candidates"]) == (125, None, [history[1], history[2]])
    assert result["builds"] == 3


def test_git_bisect_run_works_with_repro_run(tmp_path, bundle):
    history = crashing_history(tmp_path / "triton", 7, 5, unbuildable=[3])
    site = shlex.quote(str(tmp_path / "site"))
    build = f"export REPRO_INSTALL_DIR={site}; rm -rf {site}; mkdir {site}; {wheel_build(tmp_path / 'builds')}"
    run = shlex.join(repro_command("run", bundle, "--triton", tmp_path / "site"))

    git(history.folder, "bisect", "start", "v1.1.0", "v1.0.0")
    output = git(history.folder, "bisect", "run", "sh", "-c", f"{build} || exit 125; {run}")

    assert f"{history[5]} is the first bad commit" in output
