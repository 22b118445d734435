import shutil

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, private_cache, monkeypatch):
    """Each test has builds of its own, and the shared releases."""
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "releases").symlink_to(private_cache / "releases")
    monkeypatch.setenv("REPRO_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def bundle(shrunk, tmp_path):
    """A bundle of `pipelined-branch-dot` that the test may change."""
    return shutil.copy(shrunk("pipelined-branch-dot"), tmp_path / "repro.zip")
