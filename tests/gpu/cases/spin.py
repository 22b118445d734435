"""Follows a linked list to its end. The second list has a cycle, so the kernel never returns."""

import torch
import triton
import triton.language as tl


@triton.jit
def chase(next_ptr, weight_ptr, out_ptr, scale, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    node = row
    while node >= 0:
        total += tl.load(weight_ptr + node * WIDTH + lanes) * scale
        node = tl.load(next_ptr + node)
    tl.store(out_ptr + row * WIDTH + lanes, tl.exp(total - tl.max(total, 0)))


def follow(links):
    links = torch.tensor(links, dtype=torch.int32, device="cuda")
    weight = torch.randn(len(links), 64, device="cuda")
    out = torch.empty_like(weight)
    chase[(len(links),)](links, weight, out, 0.5, WIDTH=64)
    return out.sum().item()


print(follow([1, 2, 3, -1]))
print(follow([1, 2, 0, -1]))
