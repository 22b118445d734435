"""The check wants torch's very bits. They differ only because a multiplication and an addition are fused."""

import torch
import triton
import triton.language as tl


@triton.jit
def affine(x_ptr, scale_ptr, shift_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at) * tl.load(scale_ptr + at) + tl.load(shift_ptr + at))


torch.manual_seed(0)
x, scale, shift, out = torch.randn(4, 8192, device="cuda")
affine[(8,)](x, scale, shift, out, BLOCK=1024)
assert torch.equal(out, x * scale + shift)
