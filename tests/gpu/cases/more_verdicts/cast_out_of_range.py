"""Quantises with no clamp, and expects the values to saturate."""

import torch
import triton
import triton.language as tl


@triton.jit
def quantise(x_ptr, out_ptr, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, (tl.load(x_ptr + at) * scale).to(tl.int8))


torch.manual_seed(0)
x, out = torch.randn(4096, device="cuda"), torch.empty(4096, device="cuda", dtype=torch.int8)
quantise[(8,)](x, out, 100.0, BLOCK=512)
torch.testing.assert_close(out, (x * 100).clamp(-128, 127).to(torch.int8))
