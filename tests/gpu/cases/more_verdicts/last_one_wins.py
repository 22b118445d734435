"""A reduction that is meant to keep the last value above zero. Its combining function is not commutative."""

import torch
import triton
import triton.language as tl


@triton.jit
def later(before, now):
    return tl.where(now > 0, now, before)


@triton.jit
def last_positive(x_ptr, out_ptr, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out_ptr + row, tl.reduce(tl.load(x_ptr + row * WIDTH + tl.arange(0, WIDTH)), 0, later))


torch.manual_seed(0)
x, out = torch.randn(32, 256, device="cuda"), torch.empty(32, device="cuda")
last_positive[(32,)](x, out, WIDTH=256)
last = ((x > 0) * torch.arange(256, device="cuda")).argmax(1)
torch.testing.assert_close(out, x.gather(1, last[:, None])[:, 0])
