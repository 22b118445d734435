"""Which Triton a name means."""

import pytest

from triton_repro.commands.context import open_context
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.choose import SOURCES, resolve
from triton_repro.toolchains.named_nightly import NamedNightly
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.revisions import Clone, Revision
from triton_repro.toolchains.sources import Folder, Installed, Release


def add_triton(folder):
    (folder / "triton").mkdir(parents=True)
    (folder / "triton" / "__init__.py").touch()


def test_a_name_is_the_installed_triton_a_folder_or_a_release(tmp_path):
    add_triton(tmp_path / "python")
    assert resolve(None) == Installed()
    assert resolve(str(tmp_path)) == resolve(str(tmp_path / "python/triton")) == Folder(tmp_path / "python")
    assert resolve("3.6.0+git9844da95") == NamedNightly("3.6.0+git9844da95")
    assert resolve("3.0.0+dedb7bdf33") == Release("3.0.0+dedb7bdf33")
    with pytest.raises(ReproError, match="--baseline main: this is neither a release nor a folder"):
        resolve("main", flag="--baseline")


def test_a_clone_takes_the_triton_under_test_and_all_but_release_numbers_and_folders(tmp_path):
    add_triton(tmp_path)
    sources = [Clone("clone", under_test="3.6.0"), *SOURCES]
    for name in ("3.6.0", "main", "3.5.0+git9844da95", "1c811b1c1"):
        assert resolve(name, sources) == Revision("clone", name)
    assert resolve("3.5.0", sources) == Release("3.5.0")
    assert resolve(str(tmp_path), sources) == Folder(tmp_path)
    with pytest.raises(ReproError, match="Give both"):
        resolve(None, [Clone("clone", under_test=None), *SOURCES])


def test_a_bundles_baseline_is_never_a_folder(tmp_path, monkeypatch):
    add_triton(tmp_path / "3.5.0")
    monkeypatch.chdir(tmp_path)
    fetched = Toolchain(folders=(tmp_path / "fetched",))
    monkeypatch.setattr(Releases, "toolchain", lambda *_: fetched)
    with open_context(Settings()) as context:
        assert context.tritons.baseline("3.5.0") == fetched
        assert context.tritons.baseline(str(tmp_path / "3.5.0")) is None
