"""The tool as users get it: installed outside the checkout, in an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support import CorpusCase, cache_of, release
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

ROOT = Path(__file__).parents[1]
CASE = CorpusCase("turing-fp32-dot")


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_of(source):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def git_url_of(source):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        call("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("package", [wheel_of, pytest.param(git_url_of, marks=pytest.mark.slow)])
def test_an_installed_copy_shrinks_and_bisects_with_the_users_interpreter(tmp_path, package):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    venv.create(tmp_path / "own", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "own/bin/python"]
    call(*pip, "install", "--no-compile", package(source))
    shutil.rmtree(source)
    assert not {"triton", "torch"} & {line.split("==")[0] for line in call(*pip, "list", "--format=freeze").split()}

    triton = release("3.0.0").folders[0]
    before, env = files_under(triton), {**os.environ, "REPRO_CACHE_DIR": str(tmp_path / "cache")}
    flags = ["--python", sys.executable, "--triton", triton, "--target", CASE.facts["target"]]
    call(tmp_path / "own/bin/repro", "shrink", CASE.small, *flags, "--no-explain", cwd=tmp_path, env=env)
    bundle = read_bundle(tmp_path / "repro.zip")
    assert bundle.manifest["failure"]["message"] == "IndexError: map::at"
    assert {"repro.py", "issue.md", "report.html"} <= bundle.files.keys()
    assert files_under(triton) == before

    env["REPRO_CACHE_DIR"] = cache_of(tmp_path / "cache", "3.2.0", "3.3.0")
    bisect = [tmp_path / "own/bin/repro", "bisect", "--python", sys.executable, "--offline", "--json"]
    result = json.loads(call(*bisect, "3.2.0..3.3.0", "--fixed", "repro.zip", cwd=tmp_path, env=env))
    assert result["culprit"] == "3.3.0"
