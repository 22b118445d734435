"""Triton 3.9 has AMD's code generator in a library of its own, which it loads late."""

import platform

import pytest

from triton_repro import api
from triton_repro.model.settings import Settings

pytestmark = pytest.mark.needs_triton

WRONG_VENDOR = """\
target triple = "amdgpu9.42-amd-amdhsa"
define amdgpu_kernel void @k(ptr addrspace(1) %p) {
  %v = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  store i32 %v, ptr addrspace(1) %p
  ret void
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="stacks are taken only on x86-64")
def test_a_crash_in_amds_code_generator_has_a_stack(tmp_path):
    (tmp_path / "k.ll").write_text(WRONG_VENDOR)
    failure = api.capture(tmp_path / "k.ll", Settings(triton="3.9.0")).failure
    assert "llvm::AMDGPUDAGToDAGISel::SelectINTRINSIC_WO_CHAIN" in [frame.function for frame in failure.stack]
