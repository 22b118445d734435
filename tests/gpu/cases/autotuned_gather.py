"""An embedding lookup with no mask on its last tile, which only the widest config oversteps."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"ROWS": rows}, num_warps=4) for rows in (4, 8, 32)], key=["count"])
@triton.jit
def lookup(table_ptr, index_ptr, out_ptr, count, gain, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.arange(0, WIDTH)
    index = tl.load(index_ptr + rows)
    found = tl.load(table_ptr + index[:, None] * WIDTH + cols[None, :])
    found = tl.where(found > 0, found * gain, found * 0.125)
    tl.store(out_ptr + rows[:, None] * WIDTH + cols[None, :], found, mask=rows[:, None] < count)


torch.manual_seed(0)
table = torch.randn(100, 64, device="cuda")
padded = torch.full((64,), 1 << 36, device="cuda")
padded[:40] = torch.randint(0, 100, (40,))
out = torch.empty(40, 64, device="cuda")
lookup[lambda meta: (triton.cdiv(40, meta["ROWS"]),)](table, padded[:40], out, 40, 2.0, WIDTH=64)
print(out.sum().item())
