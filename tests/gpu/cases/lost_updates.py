"""Column sums in which every program adds to the same row, with a load and a store in place of an atomic."""

import torch
import triton
import triton.language as tl


@triton.jit
def column_sums(x_ptr, sums_ptr, rows, scale, COLS: tl.constexpr, TILE: tl.constexpr):
    down = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.arange(0, COLS)
    tile = tl.load(x_ptr + down[:, None] * COLS + cols[None, :], mask=down[:, None] < rows and cols[None, :] >= 0, other=0.0)
    part = tl.sum(tile * scale, 0)
    so_far = tl.load(sums_ptr + cols)
    tl.store(sums_ptr + cols, so_far + part)


torch.manual_seed(0)
x = torch.randn(8000, 64, device="cuda")
sums = torch.zeros(64, device="cuda")
column_sums[(500,)](x, sums, 8000, 0.5, COLS=64, TILE=16)
torch.testing.assert_close(sums, x.sum(0) / 2, atol=0.05, rtol=0.01)
