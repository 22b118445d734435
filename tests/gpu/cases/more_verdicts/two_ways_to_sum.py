"""Two kernels add up the same numbers, and the check wants the same bits. A pass reorders the sum in one of them."""

import torch
import triton
import triton.language as tl


@triton.jit
def looped(x_ptr, out_ptr, chunks, ROWS: tl.constexpr, CHUNK: tl.constexpr):
    rows, cols = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, CHUNK)
    total = tl.zeros([ROWS], tl.float32)
    for chunk in range(chunks):
        total += tl.sum(tl.load(x_ptr + (rows[:, None] * chunks + chunk) * CHUNK + cols[None, :]), axis=1)
    tl.store(out_ptr + rows, total)


@triton.jit
def unrolled(x_ptr, out_ptr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, CHUNK: tl.constexpr):
    rows, cols = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, CHUNK)
    total = tl.zeros([ROWS], tl.float32)
    for chunk in tl.static_range(CHUNKS):
        total += tl.sum(tl.load(x_ptr + (rows[:, None] * CHUNKS + chunk) * CHUNK + cols[None, :]), axis=1)
    tl.store(out_ptr + rows, total)


torch.manual_seed(0)
x = torch.randn(64, 6, 256, device="cuda")
got, want = torch.empty(64, device="cuda"), torch.empty(64, device="cuda")
looped[(4,)](x, got, 6, ROWS=16, CHUNK=256)
unrolled[(4,)](x, want, CHUNKS=6, ROWS=16, CHUNK=256)
assert torch.equal(got, want)
