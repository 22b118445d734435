"""The hook and the launcher of a lean build, on a C++ project that is laid out as Triton is."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.bisect_project import SETUP
from support.histories import History
from triton_repro.model.settings import Listener
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.runner import Report
from triton_repro.toolchains.builds import Commit, open_build
from triton_repro.toolchains.lean.tricks import Needs, find_clang
from triton_repro.toolchains.repository import open_repository

pytestmark = [
    pytest.mark.skipif(not all(map(shutil.which, ("cmake", "ninja", "cc", "c++"))), reason="needs cmake, ninja, cc"),
    pytest.mark.heavy,
    pytest.mark.usefixtures("own_tools"),
]

CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project(triton CXX)
include_directories(include)
add_library(core OBJECT lib/core.cpp lib/odd.cpp)
add_library(amd OBJECT third_party/amd/lib/Transforms/pass.cpp)
set_property(TARGET core amd PROPERTY POSITION_INDEPENDENT_CODE ON)
add_library(triton SHARED python/src/main.cc)
target_link_libraries(triton PRIVATE core amd)
add_executable(triton-lsp broken.cpp)
add_subdirectory(test)
"""
COMMON = "include/triton/Analysis/Utility.h"
FILES = {
    "setup.py": SETUP,
    "CMakeLists.txt": CMAKE,
    "python/triton/__init__.py": "",
    "python/triton/backends/__init__.py": "",
    "third_party/nvidia/backend/__init__.py": "",
    COMMON: "#ifndef COMMON\n#define COMMON\nconst int answer = 1;\n#endif\n",
    # Only the precompiled header can tell it the answer.
    "lib/core.cpp": "int core() { return answer; }\n",
    "lib/odd.cpp": "static int answer() { return 0; }\n",
    "third_party/amd/lib/Transforms/pass.cpp": "int amd() { return 9; }\n",
    "python/src/main.cc": 'int core(); int amd();\nextern "C" int run(int hip) { return hip ? amd() : core(); }\n',
    "broken.cpp": "not C++",
    "test/CMakeLists.txt": "add_library(tests OBJECT ../broken.cpp)\n",
}
PLAIN = {"CMakeLists.txt": CMAKE.partition("add_executable")[0], "lib/core.cpp": "int core() { return 3; }\n"}


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "triton")
    history.commit("first", FILES)
    return history


def build(history, name, said=None, speed=False):
    listener = Listener()
    listener.say = ([] if said is None else said).append
    with open_repository(history.folder) as repository:
        origin = repository.origin(history[name], packed=False)
    commit = Commit(history[name], name, origin, None, None, lean=True, needs=Needs("cuda", speed))
    with open_build(commit, sys.executable, listener) as (made, _):
        return made


def run(made, *, hip=False):
    assert made.error is None, made.log.read_text()
    code = f"import ctypes; exit(ctypes.CDLL('{made.site}/triton/_C/libtriton.so').run({int(hip)}))"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("compiler", ["c++", pytest.param(None, marks=pytest.mark.slow)])
def test_only_the_library_is_built_and_a_left_out_pass_gives_no_answer(compiler, history, monkeypatch):
    if compiler:
        monkeypatch.setenv("CXX", compiler)
    history.commit("header", {COMMON: FILES[COMMON].replace("= 1", "= 2")})
    first = build(history.write(), "first")
    assert run(first).returncode == 1
    stopped = run(first, hip=True)
    outcome = diagnose(Report(exit_code=stopped.returncode, output=stopped.stderr))
    assert (stopped.returncode, outcome.failure) == (125, None)
    assert "lean build leaves out" in outcome.unknown
    assert run(build(history, "header")).returncode == 2


@pytest.mark.slow
def test_a_broken_source_is_not_built_again_but_a_setup_that_rejects_our_options_is(history):
    history.commit("typo", {"lib/core.cpp": "int core() { return typo; }\n"})
    refuses = "import os; assert 'CMAKE_TOOLCHAIN_FILE' not in os.environ, 'no toolchain'\n"
    history.commit("strict", PLAIN | {"setup.py": refuses + SETUP})
    said = []
    assert build(history.write(), "typo", said).error
    assert said == []
    assert run(build(history, "strict", said), hip=True).returncode == 9
    [line] = said
    assert "AssertionError: no toolchain\nOur options may be the cause" in line


@pytest.mark.slow
def test_the_profiler_stays_where_a_commit_cannot_do_without(history):
    needs_it = "import os; assert os.getenv('TRITON_BUILD_PROTON') != 'OFF', 'no folder triton/profiler'\n"
    history.commit("old", {"setup.py": needs_it + SETUP})
    assert run(build(history.write(), "old"), hip=True).returncode == 125  # the other tricks are still on


@pytest.mark.slow
def test_clang_is_given_up_if_only_the_usual_compiler_accepts_a_file(history):
    if not find_clang():
        pytest.skip("needs clang")
    history.commit("gnu", {"lib/odd.cpp": "#ifdef __clang__\n#error only gcc\n#endif\n"})
    said = []
    assert run(build(history.write(), "gnu", said)).returncode == 1
    assert "only gcc" in said[0] and said[0].endswith("Going on without clang.")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
def test_ccache_serves_another_checkout(history, tmp_path, monkeypatch):
    monkeypatch.delenv("CCACHE_DISABLE")
    build(history.write(), "first")
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "another"))
    monkeypatch.setenv("CCACHE_STATSLOG", str(tmp_path / "calls"))
    assert run(build(history, "first")).returncode == 1
    calls = (tmp_path / "calls").read_text().split("# ")
    hits = {Path(call.partition("\n")[0]).name for call in calls if "direct_cache_hit" in call}
    assert hits >= {"core.cpp", "odd.cpp", "main.cc"}


@pytest.mark.slow
def test_a_build_whose_compiles_are_timed_is_optimised(history):
    tells = "#ifdef __OPTIMIZE__\nint core() { return 7; }\n#else\nint core() { return 0; }\n#endif\n"
    history.commit("tells", {"lib/core.cpp": tells})
    history.write()
    assert run(build(history, "tells")).returncode == 0
    assert run(build(history, "tells", speed=True)).returncode == 7
