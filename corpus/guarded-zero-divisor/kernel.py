"""Adds a learned bias for relative position to attention scores, and takes their softmax."""

import torch
import triton
import triton.language as tl


@triton.jit
def bucket_of(distance, n_far, NEAR: tl.constexpr, REACH: tl.constexpr, BLOCK: tl.constexpr):
    bucket = tl.minimum(distance, NEAR - 1)
    if n_far > 0:
        # Distances beyond NEAR share n_far buckets. A model with none has a REACH of 0.
        reach = tl.full((BLOCK,), REACH, tl.int32)
        step = tl.full((BLOCK,), 1 << 16, tl.int32) // reach
        far = NEAR + tl.minimum(((distance - NEAR) * n_far * step) >> 16, n_far - 1)
        bucket = tl.where(distance < NEAR, bucket, far)
    return bucket


@triton.jit
def biased_softmax_kernel(
    score_ptr, table_ptr, out_ptr,
    length, n_far, scale, stride_head, stride_row, stride_table,
    NEAR: tl.constexpr, REACH: tl.constexpr, BLOCK: tl.constexpr, CAUSAL: tl.constexpr,
):
    row = tl.program_id(0)
    head = tl.program_id(1)
    cols = tl.arange(0, BLOCK)
    visible = cols < length
    if CAUSAL:
        visible &= cols <= row
    place = head * stride_head + row * stride_row + cols
    scores = tl.load(score_ptr + place, mask=visible, other=float("-inf")).to(tl.float32) * scale

    bucket = bucket_of(tl.abs(row - cols), n_far, NEAR, REACH, BLOCK)
    scores += tl.load(table_ptr + head * stride_table + bucket, mask=visible, other=0.0)
    weights = tl.exp(scores - tl.max(scores, axis=0))
    weights /= tl.sum(weights, axis=0)
    tl.store(out_ptr + place, weights.to(out_ptr.dtype.element_ty), mask=cols < length)


def biased_softmax(scores, table, near, reach=0, scale=0.125):
    heads, length, _ = scores.shape
    out = torch.empty_like(scores)
    biased_softmax_kernel[(length, heads)](
        scores, table, out, length, table.shape[1] - near, scale, scores.stride(0), scores.stride(1), table.stride(0),
        NEAR=near, REACH=reach, BLOCK=triton.next_power_of_2(length), CAUSAL=True,
    )
    return out


if __name__ == "__main__":
    scores = torch.randn(4, 200, 200, device="cuda", dtype=torch.float16)
    print(biased_softmax(scores, torch.randn(4, 32, device="cuda"), near=32).shape)
