"""The private checkout and the user's revisions, whatever git is set to prefer."""

import pytest

from support.histories import History, git
from triton_repro.model.errors import ReproError
from triton_repro.toolchains.checkout import open_checkout
from triton_repro.toolchains.repository import open_repository


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "triton")
    history.commit("first", {"file": "1"})
    history.commit("second", {"file": "2"})
    history.tag("v3.1.0", "first")
    return history.write()


def test_it_has_the_files_and_the_tags(history, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")  # git 2.45 and later
    with open_repository(history.folder) as repository:
        origin = repository.origin(repository.resolve("3.1.0"), packed=False)
    with open_checkout(origin, "recipe") as checkout:
        checkout.switch_to(history["first"])
        assert ((checkout.tree / "file").read_text(), git(checkout.tree, "describe", "--tags")) == ("1", "v3.1.0")


def test_a_revision_is_never_taken_for_a_flag(history):
    with open_repository(history.folder) as repository, pytest.raises(ReproError, match="has no revision --branches"):
        repository.resolve("--branches=main")
