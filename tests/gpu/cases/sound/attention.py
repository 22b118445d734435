"""Causal attention with an online softmax, in float16."""

import torch
import triton
import triton.language as tl


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    base = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    q = tl.load(q_ptr + base + rows[:, None] * DIM)
    top, norm = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    total = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + base + cols[:, None] * DIM))) * scale
        scores = tl.where(rows[:, None] >= cols[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = tl.dot(weights.to(tl.float16), tl.load(v_ptr + base + cols[:, None] * DIM), total * fade[:, None])
        top, norm = new_top, norm * fade + tl.sum(weights, 1)
    tl.store(out_ptr + base + rows[:, None] * DIM, total / norm[:, None])


q, k, v, out = torch.randn(4, 2, 512, 64, device="cuda", dtype=torch.float16)
attend[(8, 2)](q, k, v, out, 512, 0.5, BLOCK=64, DIM=64)
