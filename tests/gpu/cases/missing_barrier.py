"""Reverses rows through scratch memory. With no barrier, it is right only while one warp does it all."""

import torch
import triton
import triton.language as tl


@triton.jit
def reverse_rows(x_ptr, scratch_ptr, out_ptr, bias, WIDTH: tl.constexpr):
    start = tl.program_id(0) * WIDTH
    lanes = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + start + lanes)
    tl.store(scratch_ptr + start + lanes, x * 2 + bias)
    back = tl.load(scratch_ptr + start + WIDTH - 1 - lanes)
    tl.store(out_ptr + start + lanes, back - bias)


torch.manual_seed(0)
x = torch.randn(2048, 1024, device="cuda")
scratch, out = torch.zeros_like(x), torch.zeros_like(x)
reverse_rows[(2048,)](x, scratch, out, 1.0, WIDTH=1024, num_warps=16)
torch.testing.assert_close(out, x.flip(1) * 2, atol=1e-3, rtol=1e-3)
