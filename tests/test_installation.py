"""The tool as users get it: installed outside the checkout, in an environment of its own."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support import CorpusCase, release, repro, repro_command
from triton_repro import __version__
from triton_repro.cli.main import repro as commands
from triton_repro.report.bundle.archive import read_bundle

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
def test_an_installed_copy_shrinks_with_the_users_interpreter(tmp_path, package):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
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


def test_version():
    assert repro("--version").stdout == f"triton-repro, version {__version__}\n"


@pytest.mark.parametrize("name", commands.list_commands(None))
def test_every_help_has_examples(name):
    assert f"repro {name}" in repro(name, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(("typed", "offered"), [("repro sh", ["shrink", "show"]), ("repro run --tri", ["--triton"])])
def test_shell_completion(typed, offered):
    position = str(typed.count(" "))
    result = repro(env={"_REPRO_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": position})
    assert result.stdout.split() == [f"plain,{word}" for word in offered]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(variables, coloured):
    reader, terminal = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm", **variables}
    command = repro_command("show", ROOT / "tests/bundle/format-1-kernel.zip")
    shown = ""
    with subprocess.Popen(command, stdout=terminal, stderr=subprocess.DEVNULL, env=env), contextlib.suppress(OSError):
        os.close(terminal)
        while chunk := os.read(reader, 1 << 16):  # the end of a terminal is an error
            shown += chunk.decode(errors="replace")
    os.close(reader)
    assert "tl." in shown
    assert bool(re.search(r"\x1b\[(\d+;)*[39]\dm", shown)) is coloured
