"""The reduced IR is a regression test, also where the fix is in an earlier pass."""

import pytest

from support import repro
from triton_repro.report.bundle.archive import read_bundle

# 3.6.0 asserts while it lowers this dot. From 3.8.0, an earlier pass no longer chooses that instruction.
MIXED_DOT = """\
import triton
import triton.language as tl


@triton.jit
def kernel():
    s = tl.full((32, 2), 1, tl.uint8)
    print("", tl.dot_scaled(tl.zeros((32, 64), tl.float16), s, "fp16", tl.zeros((32, 32), tl.uint8), s, "e2m1"))


kernel[(1,)]()
"""


@pytest.mark.needs_triton
@pytest.mark.slow
def test_the_ir_starts_before_the_pass_with_the_fix(folder):
    here = folder(MIXED_DOT, "3.6.0", "3.8.0")
    ran = repro("shrink", "k.py", "--triton", "3.6.0", "--target", "cuda:120", "--offline")
    assert "`crash.mlir` starts before the pass that fails" in ran.stdout + ran.stderr
    bundle = read_bundle("repro.zip")
    assert bundle.manifest["ir_test"] == {"version": "3.8.0", "outcome": "ok", "starts_earlier": True}
    assert "tritongpu-accelerate-matmul" in bundle.manifest["pipeline"]
    (here / "crash.mlir").write_bytes(bundle.files["crash.mlir"])
    flags = ["--no-explain", "--budget", "0", "-o", "again.zip"]
    assert [repro("shrink", "crash.mlir", "--triton", each, *flags).returncode for each in ("3.6.0", "3.8.0")] == [0, 1]
