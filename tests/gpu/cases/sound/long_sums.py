"""Long sums that nearly cancel, in float32 and in the narrow types."""

import torch
import triton
import triton.language as tl


@triton.jit
def centred_sum(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = x_ptr + tl.program_id(0) * n
    total = tl.zeros([BLOCK], x_ptr.dtype.element_ty)
    for start in range(0, n, BLOCK):
        total += tl.load(row + start + tl.arange(0, BLOCK))
    tl.store(out_ptr + tl.program_id(0), tl.sum(total))


for dtype in (torch.float32, torch.float16, torch.bfloat16):
    x = torch.randn(4, 1 << 18, device="cuda")
    x = (x - x.mean(1, keepdim=True)).to(dtype)
    centred_sum[(4,)](x, torch.empty(4, device="cuda", dtype=dtype), 1 << 18, BLOCK=4096)
