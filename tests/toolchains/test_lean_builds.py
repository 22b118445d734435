"""Lean builds, kept objects and `--repo --triton`, on the small CMake project."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from support import CorpusCase, release
from support.bisect_project import CMAKE, COMPILER, HAND_OVER, SETUP, native
from support.histories import History, git
from triton_repro.commands.bisect import bisect
from triton_repro.commands.context import open_context
from triton_repro.commands.run import run
from triton_repro.commands.scan import scan
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.toolchains.checkout import open_checkout
from triton_repro.toolchains.lean.tricks import lean_variables
from triton_repro.toolchains.objects import KeptObjects
from triton_repro.toolchains.repository import open_repository

pytestmark = pytest.mark.usefixtures("own_tools")
builds = pytest.mark.skipif(
    not all(map(shutil.which, ("cmake", "ninja", "cc", "c++"))), reason="needs cmake, ninja, cc"
)

OPTIONS = """\
        flags += ["-DCMAKE_BUILD_TYPE=" + ("O1" if os.getenv("TRITON_BUILD_WITH_O1") == "1" else "Full")]
        flags += ["-DTRITON_BUILD_PROTON=" + os.getenv("TRITON_BUILD_PROTON", "ON")]
        flags += os.getenv("TRITON_APPEND_CMAKE_ARGS", "").split()
"""
LEAN_SETUP = SETUP.replace("        subprocess", OPTIONS + "        subprocess", 1)
LEAN_CMAKE = f"""\
{CMAKE}set(CMAKE_C_FLAGS_FULL "-O2 -g -DFULL")
set(CMAKE_C_FLAGS_O1 "-O1")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(TRITON_BUILD_UT "" ON)
add_executable(triton-opt lib/opt.c lib/choice.c)
set_target_properties(triton-opt PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin EXPORT_COMPILE_COMMANDS ON)
foreach(part PROTON UT)
  if(TRITON_BUILD_${{part}})
    add_library(${{part}} OBJECT lib/steady.c)
  endif()
endforeach()
"""


def under_test(settings):
    with open_context(settings) as context:
        return context.tritons.under_test()


def project(tmp_path, setup="setup.py", script=LEAN_SETUP):
    """`pipelined-branch-dot` crashes where the choice is 1."""
    history = History(tmp_path / "triton")
    wheels = [str(release(v).folders[0]) for v in ("3.1.0", "3.0.0")]
    files = {
        setup: script,
        "python/triton/__init__.py": HAND_OVER.format(wheels=wheels),
        "python/triton/backends/__init__.py": "",
        "third_party/nvidia/backend/__init__.py": "",
        COMPILER: "CHOICE = 0\n",
        "CMakeLists.txt": LEAN_CMAKE,
        "lib/steady.c": "int steady;\n",
        "lib/opt.c": "int choice(void); int main(void) { return 7 + choice(); }\n",
    }
    history.commit("good", files | native(0))
    return history


def command_lines(cache):
    [path] = cache.glob("checkouts/*/tree/**/cmake.linux/compile_commands.json")
    return [entry["command"] for entry in json.loads(path.read_text())]


@pytest.mark.needs_triton
@builds
@pytest.mark.slow
@pytest.mark.parametrize("setup", ["setup.py", "python/setup.py"])
def test_the_compiler_gets_the_lean_options_and_the_tool_is_the_builds(setup, tmp_path, cache):
    folder = project(tmp_path, setup).write().folder
    with open_context(Settings(repo=str(folder), triton="main", tool="triton-opt --cse")) as context:
        tool, flag = context.tritons.tool().split()
        assert (subprocess.run([tool]).returncode, flag) == (7, "--cse")
    lines = command_lines(cache)
    assert {word for line in lines for word in line.split() if word.startswith(("-O", "-g", "-DN"))} == {"-O1", "-g1"}
    assert not [line for line in lines if "PROTON.dir" in line or "UT.dir" in line]


@pytest.mark.needs_triton
@builds
@pytest.mark.slow
def test_a_failure_that_needs_the_full_build_gets_it(tmp_path, bundle):
    history = project(tmp_path)
    history.commit("bad", {"lib/choice.c": "int choice(void) {\n#ifdef FULL\nreturn 1;\n#endif\nreturn 0; }\n"})
    result = bisect(history.write()["good"], "main", bundle, repo=history.folder)
    assert (result.culprit, result.builds) == (history["bad"], 3)
    assert "Full builds are used, since main does not show the failure in a lean build" in result.summary[-1]


@pytest.mark.needs_triton
@builds
@pytest.mark.slow
def test_a_revision_without_the_options_is_built_once_and_run(tmp_path, bundle, cache):
    history = project(tmp_path, script=SETUP)
    history.commit("bad", native(1))
    history.commit("fix", {COMPILER: "CHOICE = -1\n"})
    settings = Settings(repo=str(history.write().folder), triton="main~1")
    with open_context(settings) as context:  # its hold on the build must not keep the others waiting
        context.tritons.under_test()
        assert run(bundle, settings).verdict is Verdict.SAME
        assert run(bundle, Settings(repo=settings.repo, triton="main")).verdict is Verdict.OK
    assert sorted("reused" in log.read_text() for log in cache.glob("builds/*/build.log")) == [False, True]
    assert git(history.folder, "status", "--porcelain") == ""


@pytest.mark.needs_triton
@builds
@pytest.mark.slow
def test_a_scan_builds_the_revisions_and_calls_them_by_their_names(tmp_path):
    history = project(tmp_path, script=SETUP)
    case = CorpusCase("pipelined-branch-dot")
    history.commit("bad", {COMPILER: "CHOICE = 1\n"})
    settings = Settings(repo=str(history.write().folder), target=parse_target(case.facts["target"]))
    found = scan(case.script.with_name("small.py"), tmp_path / "scan", settings, tritons=["main~1", "main"])
    assert (found.tritons, found.complete) == (["main~1", "main"], True)
    assert [(it.new, it.failure.signal, it.seen[0].triton) for it in found.problems] == [(True, "SIGSEGV", "main")]


def test_only_offered_options_are_set_and_the_users_win(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    assert lean_variables(SETUP) == {}
    assert lean_variables("TRITON_BUILD_PROTON") == {"TRITON_BUILD_PROTON": "OFF"}
    monkeypatch.setattr("os.environ", {"TRITON_BUILD_PROTON": "ON", "DEBUG": "1"})
    assert lean_variables(OPTIONS) == {"TRITON_APPEND_CMAKE_ARGS": "-DTRITON_BUILD_UT=OFF"}
    monkeypatch.setattr("os.environ", {"TRITON_APPEND_CMAKE_ARGS": "", "CXXFLAGS": "-g"})
    assert lean_variables(OPTIONS) == {"TRITON_BUILD_PROTON": "OFF", "TRITON_BUILD_WITH_O1": "1", "CFLAGS": "-g1"}


@pytest.mark.needs_triton
def test_what_cannot_work_is_refused_before_a_build(tmp_path, monkeypatch, cache):
    folder = str(project(tmp_path).write().folder)
    with pytest.raises(ReproError, match="Give both"):
        under_test(Settings(repo=folder))
    monkeypatch.delenv("TRITON_OFFLINE_BUILD", raising=False)
    with pytest.raises(Inconclusive, match="downloads its LLVM, and you are offline"):
        under_test(Settings(repo=folder, triton="main", offline=True))
    monkeypatch.setenv("CXX", "no-such-c++")
    with pytest.raises(Inconclusive, match=r"needs a C\+\+ compiler, and this machine has no no-such-c\+\+"):
        under_test(Settings(repo=folder, triton="main"))
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setenv("CC", sys.executable)
    usage = shutil.disk_usage(cache)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500 << 20))
    with pytest.raises(Inconclusive, match="only 500 MiB are free"):
        under_test(Settings(repo=folder, triton="main"))
    assert not (cache / "checkouts").exists()


@pytest.mark.heavy
@pytest.mark.parametrize("event", ["edit", "future", "no record", "pin", "own llvm"])
def test_an_object_is_kept_only_if_its_changed_source_is_newer(event, tmp_path, monkeypatch):
    history = History(tmp_path / "triton")
    header = tmp_path / "llvm/include/a.h"
    history.commit("one", {"a.c": "1", "cmake/llvm-hash.txt": "a"})
    history.commit("two", {"a.c": "2", "cmake/llvm-hash.txt": "b" if event == "pin" else "a"})
    header.parent.mkdir(parents=True)
    header.write_text("1")
    monkeypatch.setenv("LLVM_SYSPATH", str(tmp_path / "llvm"))
    monkeypatch.setattr("triton_repro.toolchains.objects._CLOCK_TICK", 0.02)
    with open_repository(history.write().folder) as repository:
        origin = repository.origin(history["one"], packed=False)
    with open_checkout(origin, "recipe") as checkout:
        source = checkout.tree / "a.c"
        made = checkout.tree / "build/cmake.x/a.o"
        checkout.switch_to(history["one"])
        KeptObjects(checkout).prepare()  # nothing marks the end of a build, so one that is killed keeps its objects
        made.parent.mkdir(parents=True)
        made.touch()
        if event == "no record":
            (checkout.folder / "objects.json").unlink()
        if event == "future":
            os.utime(made, (time.time() + 3600,) * 2)
        if event == "own llvm":
            header.write_text("22")
            os.utime(header, (1, 1))
        checkout.switch_to(history["two"])
        os.utime(source, (1, 1))
        KeptObjects(checkout).prepare()
        assert source.stat().st_mtime_ns > made.stat().st_mtime_ns if event == "edit" else not made.exists()
