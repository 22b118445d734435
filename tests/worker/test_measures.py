"""What is read off a kernel with no GPU is what the driver says of it."""

import json
import subprocess
import sys

import pytest

from support import compiler
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.compile import simple_case
from triton_repro.runners.hooked import program_environment
from triton_repro.runners.runner import Request

PROGRAM = """\
import json, torch, triton, triton.language as tl

@triton.jit
def double(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    tl.store(at, tl.load(at) * 2)

@triton.jit
def softmax(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    grown = tl.exp(tl.load(at) - tl.max(tl.load(at)))
    tl.store(at, grown / tl.sum(grown))

@triton.jit
def scan(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    tl.store(at, tl.cumsum(tl.sin(tl.load(at))))

@triton.jit
def sort(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    tl.store(at, tl.sort(tl.load(at)))

@triton.jit
def square(x, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    tile = tl.load(x + at).to(tl.float16)
    tl.store(x + at, tl.dot(tile, tile))

x = torch.zeros(1 << 16, device="cuda")
sizes = {double: (128, 4096), softmax: (1024, 8192), scan: (256, 2048), sort: (64, 512), square: (32, 128)}
made = [kernel[(1,)](x, size, num_warps=1 if size == 8192 else 4) for kernel in sizes for size in sizes[kernel]]
target = triton.runtime.driver.active.get_current_target()
print(json.dumps([f"{target.backend}:{target.arch}", [(k.n_regs, k.n_spills, k.metadata.shared) for k in made]]))
"""


@pytest.mark.gpu
def test_ten_kernels(tmp_path):
    (tmp_path / "k.py").write_text(PROGRAM)

    def figures(target, **env):
        env = {**program_environment(Toolchain(), target, tmp_path / str(bool(target))), **env}
        return json.loads(subprocess.check_output([sys.executable, tmp_path / "k.py"], env=env))

    target, real = figures(None)
    print(real)
    assert len(real) == 10 and any(spills for _, spills, _ in real)
    assert figures(parse_target(target), CUDA_VISIBLE_DEVICES="") == [target, real]


@pytest.mark.needs_triton
def test_a_disassembler_that_refuses_its_gpu_is_quoted():
    with compiler("3.6.0") as runner:
        facts = runner.run(simple_case(parse_target("cuda:103")), Request(measure=["sass", "registers"])).facts
    assert facts.measures["registers"] and list(facts.tool_refusals) == ["sass"]
    assert "103" in facts.tool_refusals["sass"]
