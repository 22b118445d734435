"""Dropout and normal noise from Triton's generator."""

import torch
import triton
import triton.language as tl


@triton.jit
def noisy_dropout(x_ptr, out_ptr, bits_ptr, n, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < n) + tl.randn(seed + 1, at)
    tl.store(out_ptr + at, tl.where(tl.rand(seed, at) > p, x / (1 - p), 0.0), at < n)
    tl.store(bits_ptr + at, tl.randint(seed, at), at < n)


x = torch.randn(20_000, device="cuda")
noisy_dropout[(20,)](x, torch.empty_like(x), torch.empty_like(x, dtype=torch.int32), 20_000, 0.3, 1234, BLOCK=1024)
