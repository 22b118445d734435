"""Compresses a simulation's snapshot: its change since the last one, in fp8 with a scale to each block."""

import torch
import triton
import triton.language as tl


@triton.jit
def block_scale(values, limit):
    peak = tl.max(tl.abs(values), axis=1)
    return tl.where(peak > 0, peak / limit, 1.0)


@triton.jit
def compress_kernel(
    field_ptr, previous_ptr, code_ptr, scale_ptr, mean_ptr,
    n_cells, n_blocks, dead_zone,
    BLOCKS: tl.constexpr, CELLS: tl.constexpr, LIMIT: tl.constexpr, DELTA: tl.constexpr,
):
    blocks = tl.program_id(0) * BLOCKS + tl.arange(0, BLOCKS)
    cells = blocks[:, None] * CELLS + tl.arange(0, CELLS)[None, :]
    inside = cells < n_cells
    values = tl.load(field_ptr + cells, mask=inside, other=0.0)
    if DELTA:
        values -= tl.load(previous_ptr + cells, mask=inside, other=0.0)

    count = tl.maximum(tl.sum(inside.to(tl.int32), axis=1), 1)
    mean = tl.sum(values, axis=1) / count
    values = tl.where(inside, values - mean[:, None], 0.0)
    values = tl.where(tl.abs(values) < dead_zone, 0.0, values)
    scale = block_scale(values, LIMIT)
    codes = tl.minimum(tl.maximum(values / scale[:, None], -LIMIT), LIMIT)

    tl.store(code_ptr + cells, codes.to(code_ptr.dtype.element_ty), mask=inside)
    tl.store(scale_ptr + blocks, scale, mask=blocks < n_blocks)
    tl.store(mean_ptr + blocks, mean, mask=blocks < n_blocks)


def compress(field, previous=None, cells=128, dtype=torch.float8_e4m3fn):
    n_blocks = triton.cdiv(field.numel(), cells)
    codes = torch.empty_like(field, dtype=dtype)
    scale, mean = field.new_empty(n_blocks), field.new_empty(n_blocks)
    compress_kernel[(triton.cdiv(n_blocks, 8),)](
        field, field if previous is None else previous, codes, scale, mean, field.numel(), n_blocks, 1e-12,
        BLOCKS=8, CELLS=cells, LIMIT=torch.finfo(dtype).max, DELTA=previous is not None,
    )
    return codes, scale, mean


if __name__ == "__main__":
    before = torch.randn(40, 40, 40, device="cuda", dtype=torch.float64)
    codes, scale, mean = compress(before * 1.01, before)
    print(codes.shape, scale.shape)
