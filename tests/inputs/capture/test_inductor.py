"""`torch.compile` reaches Triton only on a GPU, and then from worker processes."""

import pytest

from support import repro
from triton_repro.commands.capture import open_suspects
from triton_repro.commands.context import open_context
from triton_repro.commands.program import CaptureOptions
from triton_repro.inputs.source import classify
from triton_repro.model.settings import Settings
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.gpu

GENERATED = """\
import torch

@torch.compile
def loss(x, y):
    return (torch.tanh(x) * y).softmax(-1).amax(-1)

if __name__ == "__main__":
    loss(*torch.randn(2, 64, 1000, device="cuda", dtype=torch.float16))
"""

USER_KERNEL = """\
import torch, triton, triton.language as tl

@triton.jit
def scaled_copy(src, dst, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + i, mask=i < n, cache_modifier=".cg", eviction_policy="evict_last")
    tl.store(dst + i, x * 2, mask=i < n)

@torch.compile(fullgraph=True)
def model(x):
    y = torch.empty_like(x)
    scaled_copy[(8,)](x.sin(), y, x.numel(), BLOCK=128)
    return y.cos()

if __name__ == "__main__":
    model(torch.randn(1000, device="cuda"))
"""


def test_a_generated_kernel_is_captured_and_replayed_standalone(tmp_path):
    (tmp_path / "model.py").write_text(GENERATED)
    with open_context(Settings(jobs=2)) as context:
        runner, suspects = open_suspects(classify(tmp_path / "model.py"), context, CaptureOptions(keep_passing=True))
        assert suspects[0].kernel.startswith("triton_")
        for suspect in suspects:
            assert "torch" not in suspect.case.source
            assert runner.run(suspect.case).passed


def test_a_failure_in_a_compile_worker_shrinks(tmp_path):
    (tmp_path / "model.py").write_text(USER_KERNEL)
    result = repro("shrink", "model.py", cwd=tmp_path, env={"TORCHINDUCTOR_COMPILE_THREADS": "2"})
    assert result.returncode == 0, result.stderr
    manifest = read_bundle(tmp_path / "repro.zip").manifest
    assert (manifest["kernel"], manifest["failure"]["kind"]) == ("scaled_copy", "ptxas")
    assert manifest["origin"]["module"].startswith("torch._inductor")
