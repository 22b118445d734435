"""A kernel that breaks no rule, and computes something other than its reference."""

import torch
import triton
import triton.language as tl


@triton.jit
def centre(x_ptr, out_ptr, WIDTH: tl.constexpr):
    where = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + where)
    tl.store(out_ptr + where, x - tl.sum(x, 0))


x = torch.randn(8, 128, device="cuda")
out = torch.empty_like(x)
centre[(8,)](x, out, WIDTH=128)
torch.testing.assert_close(out, x - x.mean(1, keepdim=True))
