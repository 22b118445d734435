"""Offsets in 32 bits, into a tensor of more than 2**31 elements."""

import torch
import triton
import triton.language as tl


@triton.jit
def row_peaks(x_ptr, out_ptr, stride, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    x = tl.load(x_ptr + row * stride + tl.arange(0, WIDTH))
    tl.store(out_ptr + row, tl.max(tl.abs(x.to(tl.float32)), 0))


x = torch.ones(2200, 1 << 20, device="cuda", dtype=torch.int8)
out = torch.empty(2200, device="cuda")
row_peaks[(2200,)](x, out, x.stride(0), WIDTH=1024)
print(out.sum().item())
