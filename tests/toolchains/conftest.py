import pytest

from triton_repro.toolchains.recipes import Recipe


@pytest.fixture(autouse=True)
def own_cache(cache):
    """Keep one test from finding the builds of another."""


@pytest.fixture
def own_tools(monkeypatch, tmp_path):
    """The tests' setuptools will do, which spares a download for each checkout."""
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setattr(Recipe, "_build_tools", lambda *_: tmp_path / "no-tools")
