"""Gathers through a permutation that the kernel claims is made of runs of four."""

import torch
import triton
import triton.language as tl


@triton.jit
def permute(x_ptr, order_ptr, out_ptr, gain, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    order = tl.load(order_ptr + lanes)
    order = tl.max_contiguous(tl.multiple_of(order, 4), 4)
    x = tl.load(x_ptr + order)
    tl.store(out_ptr + lanes, tl.maximum(x * gain, x))


torch.manual_seed(0)
x = torch.randn(4096, device="cuda")
order = (torch.randperm(4096) // 4 * 4).int().to("cuda")
out = torch.empty_like(x)
permute[(8,)](x, order, out, 2.0, BLOCK=512)
torch.testing.assert_close(out, torch.maximum(x[order] * 2, x[order]))
