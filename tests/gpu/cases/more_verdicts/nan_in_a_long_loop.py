"""A state grows until it overflows, in the middle of more launches than are copied."""

import torch
import triton
import triton.language as tl


@triton.jit
def grow(state_ptr, rate, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(state_ptr + at, tl.load(state_ptr + at) * rate)


@triton.jit
def copy(state_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(state_ptr + at))


state = torch.ones(1 << 20, device="cuda")
out = torch.empty_like(state)
for _ in range(3000):
    grow[(64,)](state, 1.04, BLOCK=1 << 14)
    copy[(64,)](state, out, BLOCK=1 << 14)
assert out.isfinite().all()
