"""Triton's own build, on a small CMake project with both of its layouts.

The project's `triton` hands over to a real wheel. Its native library and its Python together choose which.
"""

import shutil
import subprocess
import sys

import pytest

from support import release
from support.bisect_project import CMAKE, COMPILER, HAND_OVER, PYPROJECT, SETUP, native
from support.histories import History
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.trial import Machines
from triton_repro.commands.bisect import bisect
from triton_repro.model.errors import Inconclusive
from triton_repro.model.settings import Listener
from triton_repro.system.cluster.workers import Threads
from triton_repro.toolchains.repository import open_repository

pytestmark = [
    pytest.mark.needs_triton,
    pytest.mark.skipif(not all(map(shutil.which, ("cmake", "ninja", "cc"))), reason="needs cmake, ninja, cc"),
]


@pytest.fixture
def history(tmp_path, monkeypatch):
    """`pipelined-branch-dot` crashes where the two choices add up to 2."""
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    wheels = [str(release(version).folders[0]) for version in ("3.1.0", "3.1.0", "3.0.0")]
    history = History(tmp_path / "triton")
    first = {
        "python/setup.py": SETUP,
        "python/pyproject.toml": PYPROJECT,
        "python/triton/__init__.py": HAND_OVER.format(wheels=wheels),
        "python/triton/backends/__init__.py": "",
        "python/triton/dropped.py": "",
        "third_party/nvidia/backend/__init__.py": "",
        COMPILER: "CHOICE = 0\n",
        "CMakeLists.txt": CMAKE,
        "lib/steady.c": "int steady;\n",
    }
    history.commit("first", first | native(0))
    history.commit("typo", native("one"))
    history.commit("native", native(1) | {"python/triton/dropped.py": None})
    moved = {"python/setup.py": None, "python/pyproject.toml": None, "setup.py": SETUP, "pyproject.toml": PYPROJECT}
    history.commit("moved", moved | {"python/triton/gone.py": ""})
    history.commit("docs", {"docs/index.rst": "", "test/a.mlir": "", "python/test/test_a.py": ""})
    history.commit("python", {COMPILER: "CHOICE = 1\n", "python/triton/gone.py": None, "python/triton/new.py": ""})
    history.commit("last", {"README.md": ""})
    return history.write()


@pytest.mark.slow
def test_both_layouts_build_incrementally_and_python_commits_reuse_the_library(history, bundle, cache, tmp_path):
    def built(name):
        with commits.open_toolchain(history[name]) as toolchain:
            [log] = cache.glob(f"builds/{history[name]}-*/build.log")
            modules = sorted(path.name for path in log.parent.glob("site/triton/*.py"))
            version = subprocess.check_output(
                [sys.executable, "-c", "import triton; print(triton.__version__)"], cwd=toolchain.folders[0]
            )
            compiled = [file for file in ("choice.c", "steady.c") if f"lib/{file}.o" in log.read_text()]
            [entry_points] = log.parent.glob("site/*.dist-info/entry_points.txt")
            assert "triton.backends.nvidia" in entry_points.read_text()
            return version.decode().strip(), modules[1:], compiled

    with open_repository(history.folder) as repository:
        commits = CommitHistory(Machines(Threads(1, Listener()), Listener()), repository)
        assert built("first") == ("3.1.0", ["dropped.py"], ["choice.c", "steady.c"])
        assert built("native") == ("3.1.0", [], ["choice.c"])
        assert built("moved") == ("3.1.0", ["gone.py"], ["choice.c", "steady.c"])
        assert built("python") == ("3.0.0", ["new.py"], [])
        assert built("moved") == ("3.1.0", ["gone.py"], ["choice.c", "steady.c"])  # the reuse left it as it was
        assert commits.own_builds == 3
        with pytest.raises(Inconclusive, match=r"cannot be tested: the build failed with exit code 1\. See"):
            built("typo")
    assert (tmp_path / "ccache").exists() == bool(shutil.which("ccache"))

    result = bisect(history["first"], "main", bundle, repo=history.folder)

    assert (result.culprit, result.confirmed, result.builds) == (history["python"], True, 0)
