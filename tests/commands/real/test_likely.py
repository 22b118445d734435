"""The lit tests of candidates, on a real wheel."""

import json
import shlex

import pytest

from support import release, repro
from support.histories import History, git
from triton_repro.bisect.likely_lit import NewTest
from triton_repro.commands.likely import MOST_TESTS, open_lit_runner, try_tests
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.settings import Settings

pytestmark = pytest.mark.needs_triton

RUN = "// RUN: triton-opt %s -split-input-file --convert-triton-amdgpu-to-llvm=arch=gfx942 | FileCheck %s\n"
MODULE = """
#row = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @swap(%p: tensor<256x!tt.ptr<f32>, #row>, %x: tensor<256xf32, #row>) {
    %old = tt.atomic_cas relaxed, gpu, %p, %x, %x
      : (tensor<256x!tt.ptr<f32>, #row>, tensor<256xf32, #row>, tensor<256xf32, #row>) -> tensor<256xf32, #row>
    tt.return
  }
}
"""
FAILS = RUN + MODULE
PASSES = FAILS.replace("f32", "i32")


@pytest.mark.slow
def test_a_range_has_a_link_and_the_commit_whose_test_fails_as_the_kernel_does(tmp_path, shrunk):
    bundle = tmp_path / "repro.zip"
    bundle.write_bytes(shrunk("amd-float-compare-and-swap").read_bytes())
    old, new = (str(release(version).folders[0].resolve()) for version in ("3.6.0", "3.7.1"))
    lowering = "third_party/amd/lib/TritonAMDGPUToLLVM/Loads.cpp"
    history = History(tmp_path / "triton")
    history.commit("old", {"wheel": old})
    history.commit("near", {"wheel": None, lowering: "", "test/a.mlir": PASSES}, message="Fix loads")
    history.commit(
        "far", {"lib/A.cpp": "", "test/a.mlir": f"{PASSES}// -----{MODULE}"}, message=f"See {tmp_path}/a.txt"
    )
    history.commit("new", {"wheel": new})
    git(history.write().folder, "remote", "add", "origin", "git@github.com:some/triton.git")  # it is never fetched
    build = 'test -e wheel && cp -rs "$(cat wheel)"/* "$REPRO_INSTALL_DIR"'

    ran = repro(
        "bisect", f"{history['old']}..main", bundle, "--fixed", "--repo", history.folder, "--build", build, "--json"
    )

    assert ran.returncode == 125, ran.stderr
    result = json.loads(ran.stdout)
    assert result["url"] == f"https://github.com/some/triton/compare/{history['old'][:12]}...{history['new'][:12]}"
    assert [commit["hash"] for commit in result["likely"]] == [history["far"], history["near"]]
    assert result["likely"][0]["why"].startswith("Its new test in test/a.mlir fails as the kernel does")
    assert "test" not in result["likely"][1]["why"]
    assert f"2 of 2 tried on {history['old'][:10]}" in " ".join(ran.stderr.split())
    stored = json.loads(repro("show", bundle, "--json").stdout)["bisect"]
    assert stored["likely"][0]["subject"] == "See a.txt" and str(tmp_path) not in json.dumps(stored["summary"])


@pytest.fixture(scope="module")
def failures_of():
    with open_lit_runner(release("3.6.0"), Settings(jobs=1, trust=True), None) as run:
        yield lambda text: run(NewTest("", "a.mlir", text))


def test_no_command_of_a_test_is_run_and_the_users_trust_does_not_reach_it(failures_of, tmp_path):
    touched = tmp_path / "touched"
    assert len(failures_of(f"// RUN: touch {shlex.quote(str(touched))}\n{FAILS}")) == 1
    assert not touched.exists()
    assert failures_of(f"{RUN}// Options: extern_libs='{tmp_path}/a.bc'\n{MODULE}") == []


def test_another_failure_is_no_evidence_and_the_budget_holds():
    wanted = Failure(Kind.VERIFIER, "llir", "no such type", pass_name="lower")
    failures = {
        "same": Failure(Kind.VERIFIER, "mlir", "no such type", pass_name="lower"),
        "other words": Failure(Kind.VERIFIER, "mlir", "no such layout", pass_name="lower"),
        "other pass": Failure(Kind.VERIFIER, "mlir", "no such type", pass_name="cse"),
    }
    tests = [NewTest("", "", text) for text in [*failures, *["other pass"] * MOST_TESTS, "same"]]
    tried = try_tests(tests, wanted, lambda test: [failures[test.text]])
    assert (tried.count, tried.failing) == (MOST_TESTS, tests[:1])
    with open_lit_runner(release("3.6.0"), Settings(), 0) as with_no_time:
        assert try_tests([NewTest("", "a.mlir", FAILS)], wanted, with_no_time).count == 0
