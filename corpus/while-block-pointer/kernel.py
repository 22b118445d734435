"""Attention pooling of ragged sequences: a softmax over each sequence's token scores weights its tokens."""

import torch
import triton
import triton.language as tl


@triton.jit
def token_scores(tokens, query, live, temperature):
    scores = tl.sum(tokens * query[None, :], axis=1) / temperature
    return tl.where(live, scores, float("-inf"))


@triton.jit
def pool_kernel(
    tokens_ptr, query_ptr, bounds_ptr, pooled_ptr, lse_ptr,
    temperature, stride_token, stride_pooled,
    WIDTH: tl.constexpr, CHUNK: tl.constexpr, SAVE_LSE: tl.constexpr,
):
    seq = tl.program_id(0)
    first = tl.load(bounds_ptr + seq)
    length = tl.load(bounds_ptr + seq + 1) - first
    cols = tl.arange(0, WIDTH)
    query = tl.load(query_ptr + cols).to(tl.float32)
    window = tl.make_block_ptr(
        tokens_ptr + first * stride_token, shape=(length, WIDTH), strides=(stride_token, 1),
        offsets=(0, 0), block_shape=(CHUNK, WIDTH), order=(1, 0),
    )

    peak = float("-inf")
    mass = 0.0
    pooled = tl.zeros((WIDTH,), dtype=tl.float32)
    left = length
    while left > 0:
        tokens = tl.load(window, boundary_check=(0,), padding_option="zero").to(tl.float32)
        scores = token_scores(tokens, query, tl.arange(0, CHUNK) < left, temperature)
        new_peak = tl.maximum(peak, tl.max(scores, axis=0))
        weights = tl.exp(scores - new_peak)
        shrink = tl.exp(peak - new_peak)
        pooled = pooled * shrink + tl.sum(tokens * weights[:, None], axis=0)
        mass = mass * shrink + tl.sum(weights, axis=0)
        peak = new_peak
        window = tl.advance(window, (CHUNK, 0))
        left -= CHUNK

    pooled = pooled / tl.maximum(mass, 1e-20)
    tl.store(pooled_ptr + seq * stride_pooled + cols, pooled.to(pooled_ptr.dtype.element_ty))
    if SAVE_LSE:
        tl.store(lse_ptr + seq, peak + tl.log(mass))


def attention_pool(tokens, query, bounds, temperature=8.0):
    count, width = len(bounds) - 1, tokens.shape[1]
    pooled = tokens.new_empty(count, width)
    lse = torch.empty(count, device=tokens.device)
    pool_kernel[(count,)](
        tokens, query, bounds, pooled, lse, temperature, tokens.stride(0), pooled.stride(0),
        WIDTH=width, CHUNK=32, SAVE_LSE=True,
    )
    return pooled, lse


if __name__ == "__main__":
    bounds = torch.tensor([0, 70, 75, 300], dtype=torch.int32, device="cuda")
    tokens = torch.randn(300, 64, device="cuda", dtype=torch.float16)
    pooled, lse = attention_pool(tokens, torch.randn(64, device="cuda"), bounds)
    print(pooled.shape, lse.shape)
