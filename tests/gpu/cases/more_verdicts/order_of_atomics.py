"""Adds floats with atomics, and expects the same bits twice."""

import torch
import triton
import triton.language as tl


@triton.jit
def column_sums(x_ptr, out_ptr, WIDTH: tl.constexpr):
    cols = tl.arange(0, WIDTH)
    tl.atomic_add(out_ptr + cols, tl.load(x_ptr + tl.program_id(0) * WIDTH + cols))


def sums(x):
    out = torch.zeros(128, device="cuda")
    column_sums[(len(x),)](x, out, WIDTH=128)
    return out


torch.manual_seed(0)
x = torch.randn(2000, 128, device="cuda")
assert torch.equal(sums(x), sums(x))
