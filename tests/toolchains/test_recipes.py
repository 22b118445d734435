"""What a build may touch, which of its failures are remembered, and which builds can stand in for each other."""

import shlex
import shutil
import subprocess
import sys

import pytest

from support.histories import History
from triton_repro.model.settings import Listener
from triton_repro.system.cache import digest, discard
from triton_repro.toolchains.checkout import Checkout, open_checkout
from triton_repro.toolchains.pip import describe_interpreter
from triton_repro.toolchains.recipes import BuildFailed, Job, Recipe
from triton_repro.toolchains.repository import open_repository

# Commits before June 2024 know only HOME.
SETUP = """\
import os, pathlib, shutil
for variable in ("HOME", "TRITON_HOME"):
    llvm = pathlib.Path(os.environ[variable], ".triton/llvm")
    shutil.rmtree(llvm, ignore_errors=True)
    (llvm / "downloaded").mkdir(parents=True)
"""
INSTALL = "mkdir $REPRO_INSTALL_DIR/triton && touch $REPRO_INSTALL_DIR/triton/__init__.py"


@pytest.fixture
def home(tmp_path, monkeypatch):
    files = {
        "home/.triton/llvm/mine": "",
        "chosen/.triton/llvm/mine": "",
        "home/.config/pip/pip.conf": "[global]\ntimeout = 77\n",
        "home/.config/ccache/ccache.conf": "max_files = 78\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TRITON_HOME", str(tmp_path / "chosen"))
    for name in ("XDG_CONFIG_HOME", "PIP_CONFIG_FILE", "CCACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


def build(command, tmp_path, checkout=None):
    checkout = checkout or Checkout(tmp_path / "checkout", None)
    checkout.tree.mkdir(parents=True, exist_ok=True)
    (tmp_path / "site").mkdir()
    Recipe(sys.executable, command).build(Job(checkout, tmp_path / "site", tmp_path / "log", Listener(), "it"))
    assert [path.name for path in checkout.folder.glob(".triton/llvm/*")] == ["downloaded"]
    discard(checkout.folder)  # as `repro cache prune` does
    for folder in ("home", "chosen"):
        assert [path.name for path in (tmp_path / folder).glob(".triton/*/*")] == ["mine"]
    return (tmp_path / "log").read_text()


def test_a_command_leaves_the_users_llvm_and_has_their_settings(home, tmp_path):
    ccache = "ccache -k max_files" if shutil.which("ccache") else "echo 78"
    python = f"$REPRO_PYTHON -c {shlex.quote(SETUP)} && $REPRO_PYTHON -m pip config get global.timeout"
    assert build(f"{python} && {ccache} && {INSTALL}", tmp_path).split() == ["77", "78"]
    assert (home / ".config/pip/pip.conf").exists()


@pytest.mark.heavy
def test_tritons_own_build_leaves_the_users_llvm(home, tmp_path):
    history = History(tmp_path / "triton")
    setup = SETUP + "import setuptools; setuptools.setup(name='triton', version='1', packages=['triton'])"
    history.commit("old", {"python/setup.py": setup, "python/triton/__init__.py": ""})
    with open_repository(history.write().folder) as repository:
        origin = repository.origin(history["old"], packed=False)
    with open_checkout(origin, "recipe") as checkout:
        checkout.switch_to(history["old"])
        tools = checkout.folder / f"tools-{digest(['setuptools', 'wheel'])}"  # the tests' own will do
        tools.mkdir()
        (tools / ".complete").touch()
        if subprocess.run([sys.executable, "-c", "import setuptools.command.bdist_wheel"]).returncode:
            pytest.skip("needs setuptools 70.1")
        build(None, tmp_path, checkout)


@pytest.mark.parametrize(
    ("last_words", "lasting"),
    [
        ("curl: (18) transfer closed with 5 bytes remaining to read", False),
        ("curl: (22) The requested URL returned error: 502", False),
        ("CalledProcessError: Command '['curl', '-L']' returned non-zero exit status 56.", False),
        ("fatal: unable to access 'URL': Could not resolve host: example.invalid", False),
        ("urllib.error.HTTPError: HTTP Error 503: Service Unavailable", False),
        ("tarfile.ReadError: unexpected end of data", False),
        ("TimeoutError: The read operation timed out", False),
        ("curl: (22) The requested URL returned error: 404", True),
        ("urllib.error.HTTPError: HTTP Error 404: Not Found", True),
        ("Ops.cpp:503:7: error: 'curl' was not declared in this scope", True),
    ],
)
def test_an_outage_is_not_the_commits_fault(last_words, lasting, tmp_path):
    with pytest.raises(BuildFailed) as failed:
        build(f"echo {shlex.quote(last_words)}; exit 1", tmp_path)
    assert failed.value.lasting == lasting


@pytest.mark.parametrize("command", [None, "make"])
def test_a_build_that_packs_no_ptxas_or_has_other_inputs_has_another_key(command, monkeypatch):
    describe_interpreter(sys.executable)  # it is remembered, and needs the real environment
    recipe = Recipe(sys.executable, command)
    monkeypatch.setattr("os.environ", {})
    usual = recipe.key
    programs = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_OFFLINE_BUILD")
    for name in (*programs, "TRITON_LLVM_SYSTEM_SUFFIX", "PYBIND11_SYSPATH", "JSON_SYSPATH"):
        monkeypatch.setattr("os.environ", {name: "1"})
        assert recipe.key != usual


def test_a_download_that_is_gone_suggests_an_llvm_of_the_users(tmp_path):
    with pytest.raises(BuildFailed, match=r"is gone \(HTTP 409\).*LLVM_SYSPATH"):
        build("echo 'error: HTTP Error 409: Public access is not permitted'; exit 1", tmp_path)
