"""Causal linear attention within chunks. Scores fade along a chunk, ever more slowly as the sequence goes on."""

import torch
import triton
import triton.language as tl


@triton.jit
def forget_rate(tokens, rate):
    return rate / tl.sqrt(1.0 + tokens.to(tl.float32))


@triton.jit
def chunk_kernel(
    q_ptr, k_ptr, v_ptr, rate_ptr, out_ptr,
    length, scale, stride_head, stride_token,
    CHUNK: tl.constexpr, DIM: tl.constexpr, NORMALIZE: tl.constexpr,
):
    head = tl.program_id(1)
    steps = tl.arange(0, CHUNK)
    tokens = tl.program_id(0) * CHUNK + steps
    live = tokens[:, None] < length
    tile = head * stride_head + tokens[:, None] * stride_token + tl.arange(0, DIM)[None, :]
    q = tl.load(q_ptr + tile, mask=live, other=0.0)
    k = tl.load(k_ptr + tile, mask=live, other=0.0)
    v = tl.load(v_ptr + tile, mask=live, other=0.0)

    rates = forget_rate(tokens[:, None], tl.load(rate_ptr + head))
    decay = tl.exp(-tl.cumsum(rates, axis=0))
    scores = tl.dot(q, tl.trans(k)) * decay * scale
    scores = tl.where(steps[:, None] >= steps[None, :], scores, 0.0)

    out = tl.dot(scores, v)
    if NORMALIZE:
        out = out / tl.maximum(tl.abs(tl.sum(scores, axis=1)), 1.0)[:, None]
    tl.store(out_ptr + tile, out, mask=live)


def within_chunks(q, k, v, rates, chunk=64):
    heads, length, dim = q.shape
    out = torch.empty_like(v)
    chunk_kernel[(triton.cdiv(length, chunk), heads)](
        q, k, v, rates, out, length, dim**-0.5, q.stride(0), q.stride(1),
        CHUNK=chunk, DIM=dim, NORMALIZE=True, num_warps=2,
    )
    return out


if __name__ == "__main__":
    q, k, v = torch.randn(3, 4, 200, 16, device="cuda")
    print(within_chunks(q, k, v, torch.rand(4, device="cuda")).shape)
