import contextlib
import functools
import glob
import json
import os
import shutil

import pytest

from support import RUN_SLOW, CorpusCase, cache_of, compiler, repro
from support.tiers import is_quick, note_start_of, require_marker
from support.wheels import LACKS_SOME_RELEASE, require_wheels
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.system.cache import cache_root, lock
from triton_repro.toolchains.releases import Releases


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not glob.glob("/dev/nvidia[0-9]*"):
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if item.get_closest_marker("slow") and not RUN_SLOW:
            item.add_marker(pytest.mark.skip(reason="runs with SLOW=1"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    note_start_of(item)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for the whole run, also when pytest-xdist splits it over processes."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, shared_folder):
    """Tests share the user's fetched releases, which are large, and nothing else of their cache."""
    releases = cache_root() / "releases"
    releases.mkdir(parents=True, exist_ok=True)
    cache = tmp_path_factory.mktemp("cache")
    (cache / "releases").symlink_to(releases)
    (shared_folder / "originals").mkdir(exist_ok=True)
    (cache / "originals").symlink_to(shared_folder / "originals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_CACHE_DIR", str(cache))
        yield cache


@pytest.fixture(autouse=True)
def no_releases(request, private_cache, tmp_path_factory, monkeypatch):
    """Give a quick test an empty folder of releases and no index, and fail it if a command of its wanted a release."""
    if not is_quick(request.node):
        yield None
        return
    releases = tmp_path_factory.mktemp("cache") / "releases"
    releases.mkdir()
    monkeypatch.setenv("REPRO_CACHE_DIR", str(releases.parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    yield releases
    if any(releases.glob("*/*triton==*")):  # an attempt to fetch one leaves its lock
        require_marker()


@pytest.fixture(autouse=True)
def skip_without_a_wheel(request, monkeypatch):
    """Skip a test whose call of the API needs a release that this Python cannot have."""
    if not (LACKS_SOME_RELEASE and request.node.get_closest_marker("needs_triton")):
        return
    real_toolchain = Releases.toolchain

    def toolchain(self, version):
        require_wheels(version)
        return real_toolchain(self, version)

    monkeypatch.setattr(Releases, "toolchain", toolchain)


@pytest.fixture(scope="session", autouse=True)
def no_upstream(tmp_path_factory):
    """No test reaches upstream's repository or its nightlies, or fetches the newest release, unless it asks to."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_UPSTREAM", str(tmp_path_factory.getbasetemp() / "no-upstream"))
        patch.setenv("REPRO_NIGHTLY_INDEX", "")
        patch.setenv("REPRO_FETCH_NEWEST", "0")
        patch.delenv("REPRO_OFFLINE", raising=False)
        yield


@pytest.fixture(scope="session")
def shrunk(shared_folder, tmp_path_factory):
    """`shrunk(name)` is the path of a corpus case's default bundle. Each case is reduced once for the whole run."""

    def bundle_of(name):
        require_marker()
        path = shared_folder / f"{name}.zip"
        with lock(path):
            if not path.exists():
                case, cache = CorpusCase(name), tmp_path_factory.mktemp("cache")
                (cache / "originals").symlink_to(shared_folder / "originals")
                env = {"REPRO_CACHE_DIR": cache_of(cache, case.facts["triton"])}
                result = repro("shrink", case.script, *case.flags, "-o", path, "--json", env=env)
                assert result.returncode == 0, result.stderr
                assert json.loads(result.stdout) == read_bundle(path).manifest
        return path

    return bundle_of


@pytest.fixture
def cache(tmp_path, private_cache, no_releases, monkeypatch):
    """Give the test a cache with builds of its own, and the shared releases."""
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "releases").symlink_to(no_releases or private_cache / "releases")
    monkeypatch.setenv("REPRO_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def bundle(shrunk, tmp_path):
    """A bundle of `pipelined-branch-dot` that the test may change."""
    return shutil.copy(shrunk("pipelined-branch-dot"), tmp_path / "repro.zip")


@pytest.fixture(scope="module")
def runner_for():
    """`runner_for(version)` keeps one warm server for each release."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda version: stack.enter_context(compiler(version, warm=True)))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="crash.log"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """`folder(script, *releases)` is the working folder, with `k.py` and a cache of only those releases."""

    def make(script, *releases):
        (tmp_path / "k.py").write_text(script)
        monkeypatch.setenv("REPRO_CACHE_DIR", cache_of(tmp_path / "cache", *releases))
        monkeypatch.chdir(tmp_path)
        return tmp_path

    return make
