"""A sound kernel, for a compiler with a planted bug. Its one false hint is harmless."""

import torch
import triton
import triton.language as tl


@triton.jit
def norm_of_sum(x_ptr, out_ptr, parts, eps, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.assume(row > 0)
    lanes = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    for part in tl.range(0, parts, num_stages=3):
        total += tl.load(x_ptr + (row * parts + part) * WIDTH + lanes)
    scale = tl.rsqrt(tl.sum(total * total, 0) / WIDTH + eps)
    tl.store(out_ptr + row * WIDTH + lanes, total * scale)


torch.manual_seed(0)
x = torch.randn(32, 6, 512, device="cuda")
out = torch.empty(32, 512, device="cuda")
norm_of_sum[(32,)](x, out, 6, 1e-5, WIDTH=512)
total = x.sum(1)
torch.testing.assert_close(out, total * (total.square().mean(1, keepdim=True) + 1e-5).rsqrt(), atol=1e-3, rtol=1e-3)
