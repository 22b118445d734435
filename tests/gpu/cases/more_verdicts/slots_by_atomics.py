"""Keeps the positive values, and expects them in their old order. Each takes the next free slot with an atomic."""

import torch
import triton
import triton.language as tl


@triton.jit
def compact(x_ptr, count_ptr, out_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    keep = (x > 0).to(tl.int32)
    total = tl.sum(keep, 0)
    start = tl.atomic_add(count_ptr, total)
    tl.store(out_ptr + start + tl.cumsum(keep, 0) - 1, x, mask=x > 0)


torch.manual_seed(0)
x = torch.randn(200 * 128, device="cuda")
count, out = torch.zeros(1, device="cuda", dtype=torch.int32), torch.zeros_like(x)
compact[(200,)](x, count, out, BLOCK=128)
torch.testing.assert_close(out[: count.item()], x[x > 0])
