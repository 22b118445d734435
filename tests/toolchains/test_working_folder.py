"""The user's files are imported by the user's program, and by none of our helpers."""

import subprocess
import sys

import pytest

from support import CorpusCase, release
from triton_repro import api
from triton_repro.model.settings import Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.pip import describe_interpreter, pip_command, pip_environment

pytestmark = pytest.mark.needs_triton

SHADOWS = "json types sysconfig pip runpy platform select __future__ sitecustomize triton/__init__".split()  # noqa: SIM905


@pytest.fixture
def folder(tmp_path, monkeypatch):
    release("3.6.0")
    monkeypatch.chdir(tmp_path)
    describe_interpreter.cache_clear()
    yield tmp_path
    describe_interpreter.cache_clear()


def plant(folder, names):
    (folder / "triton").mkdir()
    for name in names:
        (folder / f"{name}.py").write_text(
            f"open({str(folder / 'imported')!r}, 'a').write({name!r}); raise SystemExit(9)"
        )


@pytest.mark.parametrize("search_path", ["", ".", ":/nowhere", "{folder}"])
def test_pip_and_our_questions_to_python(folder, search_path, monkeypatch):
    plant(folder, SHADOWS)
    monkeypatch.setenv("PYTHONPATH", search_path.format(folder=folder))
    assert describe_interpreter(sys.executable).triton != str(folder / "triton")
    assert subprocess.check_output([*pip_command(sys.executable), "--version"], env=pip_environment())[:4] == b"pip "
    assert not (folder / "imported").exists()


def test_doctor_and_its_server(folder, monkeypatch):
    plant(folder, set(SHADOWS) - {"sitecustomize", "types"})  # Python's own start-up may import these
    monkeypatch.setenv("PYTHONPATH", ".")
    assert api.doctor(Settings(triton="3.6.0")) == []
    assert not (folder / "imported").exists()


def test_a_triton_that_is_on_the_path_on_purpose_stays_there(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ".:lib")
    assert Toolchain().plain_environment(folder)["PYTHONPATH"] == f"{folder}/lib"
    (folder / "triton/_C").mkdir(parents=True)
    assert Toolchain().plain_environment(folder)["PYTHONPATH"] == f"{folder}:{folder}/lib"


@pytest.mark.slow
def test_the_program_still_sees_the_folder(folder, monkeypatch):
    (folder / "scripts").mkdir()
    (folder / "mine.py").touch()
    (folder / "scripts/k.py").write_text("import mine\n" + CorpusCase("cache-hint-conflict").small.read_text())
    monkeypatch.setenv("PYTHONPATH", ".")
    finding = api.capture(folder / "scripts/k.py", Settings(triton="3.6.0", target=api.parse_target("cuda:80")))
    assert "cannot be combined" in finding.failure.message
