"""Scales tiles through a descriptor from the host and one made in the kernel. A stride in bytes is taken for elements."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def scale_tiles(source, out_ptr, sums_ptr, rows, cols, sums_stride, TILE: tl.constexpr):
    down, across = tl.program_id(0), tl.program_id(1)
    out = tl.make_tensor_descriptor(out_ptr, [rows, cols], [cols, 1], [TILE, TILE])
    tile = source.load([down * TILE, across * TILE])
    out.store([down * TILE, across * TILE], tile * 2 + 1)
    where = down.to(tl.int64) * sums_stride + across * TILE + tl.arange(0, TILE)
    tl.store(sums_ptr + where, tl.sum(tile.to(tl.float32), 0))


triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
x = torch.randn(256, 256, device="cuda", dtype=torch.float16)
y, sums = torch.empty_like(x), torch.empty(4, 256, device="cuda")
for stride in (256, 1 << 36):
    scale_tiles[(4, 4)](TensorDescriptor.from_tensor(x, [64, 64]), y, sums, 256, 256, stride, TILE=64)
torch.testing.assert_close(y, x * 2 + 1)
