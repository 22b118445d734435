"""Rounding to integers and an argmax after a TF32 dot, where a last bit can change a result."""

import torch
import triton
import triton.language as tl


@triton.jit
def quantise(x_ptr, out_ptr, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    x -= tl.sum(x) / WIDTH
    tl.store(out_ptr + at, tl.floor(x * 127 / tl.max(tl.abs(x)) + 0.5).to(tl.int8))


@triton.jit
def nearest(x_ptr, centres_ptr, out_ptr, SIDE: tl.constexpr):
    lanes = tl.arange(0, SIDE)
    cell = lanes[:, None] * SIDE + lanes[None, :]
    scores = tl.dot(tl.load(x_ptr + tl.program_id(0) * SIDE * SIDE + cell), tl.load(centres_ptr + cell))
    tl.store(out_ptr + tl.program_id(0) * SIDE + lanes, tl.argmax(scores, 1))


x = torch.randn(128, 4096, device="cuda")
quantise[(128,)](x, torch.empty_like(x, dtype=torch.int8), WIDTH=4096)
nearest[(128,)](x, torch.randn(64, 64, device="cuda"), torch.empty(128, 64, device="cuda", dtype=torch.int32), SIDE=64)
