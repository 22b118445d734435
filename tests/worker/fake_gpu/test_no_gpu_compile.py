"""`torch.compile` with --target, and no GPU."""

import pytest

from support.hooked import run_hooked
from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.source import Command
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import parse_target

MODEL = """\
import torch, triton, triton.language as tl

@triton.jit
def own(src, dst):
    tl.store(dst + tl.arange(0, 8), tl.load(src + tl.arange(0, 8)))

@torch.compile(fullgraph=True)
def model(x, bias):
    assert x.is_cuda
    copy = torch.empty(8, device="cuda")
    own[(1,)](bias.detach(), copy)
    return (x.sin() * bias + x).sum(), copy

x, bias = torch.randn(4, 8, device="cuda", requires_grad=True), torch.ones(8, device="cuda", requires_grad=True)
model(x, bias)[0].backward()
print("error", float((x.grad - x.cos() - 1).abs().max() + (bias.grad - x.sin().sum(0)).abs().max()) > 1e-5)
with torch.autocast("cuda", torch.bfloat16):
    print((x @ x.T).dtype)
"""


@pytest.mark.needs_triton
@pytest.mark.slow
def test_forward_backward_and_a_kernel_of_the_user_s_are_compiled(tmp_path):
    run = run_hooked(tmp_path, MODEL, env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")})
    assert run.code == 0, run.output
    assert "error False\ntorch.bfloat16" in run.output
    kernels = {record["kernel"] for record in run.done}
    assert "own" in kernels
    assert {"sin", "cos"} <= {word for kernel in kernels for word in kernel.split("_")}
    assert {record["case"]["target"]["name"] for record in run.done} == {"cuda:90"}


def test_a_torch_that_cannot_do_it_is_named():
    output = "torch._dynamo.exc.BackendCompilerFailed: raised:\nRuntimeError: Found no NVIDIA driver\nSet TORCH_LOGS\n"
    run = ProgramRun(1, output, [], [], False, torch_that_failed="2.3.0")
    with pytest.raises(ReproError, match=r"with torch 2\.3\.0 and no GPU:\n    RuntimeError: Found no NVIDIA driver\n"):
        explain_no_failure(Command(("a",)), run, parse_target("cuda:90"))
