import glob
import json
import os

import pytest

from support import RUN_SLOW, CorpusCase, cache_of, repro
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.system.cache import cache_root, lock


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not glob.glob("/dev/nvidia[0-9]*"):
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if item.get_closest_marker("slow") and not RUN_SLOW:
            item.add_marker(pytest.mark.skip(reason="runs with SLOW=1"))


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


@pytest.fixture(scope="session")
def shrunk(shared_folder, tmp_path_factory):
    """`shrunk(name)` is the path of a corpus case's default bundle. Each case is reduced once for the whole run."""

    def bundle_of(name):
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
