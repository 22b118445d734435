"""A running sum, a sort and inline assembly, replayed from a CUDA graph."""

import torch
import triton
import triton.language as tl


@triton.jit
def sorted_sums(x_ptr, out_ptr, n, WIDTH: tl.constexpr):
    lanes = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + tl.program_id(0) * n + lanes, lanes < n, float("inf"))
    tl.store(out_ptr + tl.program_id(0) * n + lanes, tl.cumsum(tl.sort(x), 0), lanes < n)


@triton.jit
def squash(x_ptr, WIDTH: tl.constexpr):
    at = x_ptr + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(at, tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [tl.load(at)], tl.float32, True, 1))


def step():
    sorted_sums[(8,)](x, out, 100, WIDTH=128)
    squash[(25,)](out, WIDTH=32)


x, out = torch.randn(2, 8, 100, device="cuda")
step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
for _ in range(3):
    x.normal_()
    graph.replay()
    torch.testing.assert_close(out, x.sort().values.cumsum(1).tanh(), atol=1e-2, rtol=1e-2)
