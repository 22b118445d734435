"""The ptxas of an offline build, and how many files are compiled at once."""

import sys
from pathlib import Path

import pytest

from support import cache_of
from triton_repro.model.errors import Inconclusive
from triton_repro.toolchains import recipes
from triton_repro.toolchains.borrowed import lend, programs_to_borrow


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_OFFLINE_BUILD", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.delenv("TRITON_PTXAS_PATH", raising=False)
    for folder in ("third_party/nvidia", "python/triton"):
        (tmp_path / "tree" / folder).mkdir(parents=True)
    (tmp_path / "tree/python/triton/__init__.py").write_text("__version__ = '3.0.0'\n")
    return tmp_path / "tree"


@pytest.mark.needs_triton
def test_an_offline_build_gets_the_ptxas_of_its_own_series(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", cache_of(tmp_path / "own", "3.0.0", "3.1.0"))
    programs = programs_to_borrow(tree, sys.executable, print)
    assert "triton==3.0.0" in programs.parts
    lend(programs, tmp_path / "site")
    assert (tmp_path / "site/triton/backends/nvidia/bin/ptxas").stat().st_size == (programs / "ptxas").stat().st_size
    monkeypatch.setenv("TRITON_PTXAS_PATH", "/mine")
    assert programs_to_borrow(tree, sys.executable, print) is None


def test_an_offline_build_with_no_ptxas_to_borrow_is_refused(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "empty"))
    with pytest.raises(Inconclusive, match=r"none can be borrowed.*\nSet TRITON_PTXAS_PATH"):
        programs_to_borrow(tree, sys.executable, print)


def test_jobs_fit_in_a_containers_memory(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text(f"{4 << 30}\n")
    monkeypatch.setattr(recipes, "usable_cores", lambda: 64)
    monkeypatch.setattr(recipes, "_MEMORY_LIMITS", [tmp_path / "limit", Path("/no/such/file")])
    assert recipes._jobs_for("no-such-gcc") == 1
