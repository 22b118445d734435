"""Float atomics, a histogram, and a compaction whose order is up to the GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def scatter_add(x_ptr, index_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr + tl.load(index_ptr + at), tl.load(x_ptr + at))


@triton.jit
def compact(x_ptr, count_ptr, out_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    slot = tl.atomic_add(count_ptr + tl.zeros([BLOCK], tl.int32), 1, x > 0)
    tl.store(out_ptr + slot, x, x > 0)


x, index = torch.randn(1 << 16, device="cuda"), torch.randint(0, 16, (1 << 16,), device="cuda")
for terms in (x, x.half(), torch.ones_like(index, dtype=torch.int32)):
    scatter_add[(256,)](terms, index, torch.zeros(16, device="cuda", dtype=terms.dtype), BLOCK=256)
compact[(256,)](x, torch.zeros(1, device="cuda", dtype=torch.int32), torch.zeros_like(x), BLOCK=256)
