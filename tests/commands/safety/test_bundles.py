"""What a bundle takes along, and what going on from one keeps."""

import json
from dataclasses import replace

import pytest

from support import cache_of, kernel_case, repro
from triton_repro.reducer.paths import without_home_paths
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.system.homes import home_paths

PRINTS = """\
import triton
import triton.language as tl

@triton.jit
def k(x):
    tl.device_print("/home/ada/secret/run.txt", x)

k[(1,)](7)
"""


@pytest.fixture
def shrink(tmp_path):
    (tmp_path / "k.py").write_text(PRINTS)
    env = {"REPRO_CACHE_DIR": cache_of(tmp_path / "cache", "3.6.0")}
    return lambda *words: repro("shrink", *words, "--triton", "3.6.0", "--no-explain", "-j1", cwd=tmp_path, env=env)


@pytest.mark.needs_triton
def test_going_on_keeps_the_condition_and_a_home_path_goes(shrink, tmp_path):
    first = shrink("k.py", "--target", "cuda:80", "--when", "'tt.print' in ttir", "--budget", "0", "-o", "made.zip")
    assert "go on with `repro shrink made.zip --triton 3.6.0`" in first.stdout
    files = read_bundle(tmp_path / "made.zip").files
    assert [name for name, data in files.items() if b"ada" in data.replace(b"metadata", b"")] == []
    assert b"holds the whole original kernel" in files["issue.md"]
    second = shrink("made.zip", "--json")
    assert json.loads(second.stdout)["failure"]["message"] == "'tt.print' in ttir", second.stderr


@pytest.mark.needs_triton
def test_a_home_path_that_the_failure_needs_is_named_at_the_end(shrink):
    ran = shrink("k.py", "--target", "cuda:80", "--when", "'ada/secret' in ttir", "--budget", "0")
    assert "repro.py holds the path /home/ada/secret/run.txt" in "".join(ran.stdout.splitlines()[-4:])


def test_only_the_paths_that_the_failure_needs_stay():
    case = kernel_case("def k():\n    print('/Users/bo/a.txt', '/nfs/home/cy')\n")
    case = replace(case, options=(("extern_libs", "{'m': '/home/ada/m.bc'}"),))
    cleaned = without_home_paths(case, lambda candidate: candidate.options == case.options)
    assert cleaned.source.endswith("print('a.txt', 'home')\n")
    assert cleaned.options == case.options


def test_which_paths_are_in_a_home(monkeypatch):
    monkeypatch.setenv("HOME", "/u/dee")
    text = "-I/u/dee/inc /usr/lib/x.so a/home/b '/root/k.py' /home x=/mnt/c/Users/eve/k /u/deep/x"
    assert home_paths(text) == ["/mnt/c/Users/eve/k", "/root/k.py", "/u/dee/inc"]
