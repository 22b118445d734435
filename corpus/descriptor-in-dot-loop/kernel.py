"""Scores a group of query heads against a paged key cache, and keeps each page's best score."""

import torch
import triton
import triton.language as tl


@triton.jit
def soft_cap(scores, cap):
    return cap * (2.0 * tl.sigmoid(2.0 * scores / cap) - 1.0)


@triton.jit
def page_score_kernel(
    q_ptr, cache_ptr, table_ptr, length_ptr, best_ptr,
    scale, cap, stride_q, stride_page, stride_table, stride_best,
    HEADS: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr, CAPPED: tl.constexpr,
):
    seq = tl.program_id(0)
    heads = tl.arange(0, HEADS)
    slots = tl.arange(0, PAGE)
    q = tl.load(q_ptr + seq * stride_q + heads[:, None] * DIM + tl.arange(0, DIM)[None, :])
    length = tl.load(length_ptr + seq)

    for index in range(tl.cdiv(length, PAGE)):
        page = tl.load(table_ptr + seq * stride_table + index).to(tl.int64)
        keys = tl.make_tensor_descriptor(
            cache_ptr + page * stride_page, shape=[PAGE, DIM], strides=[DIM, 1], block_shape=[PAGE, DIM]
        )
        scores = tl.dot(q, keys.load([0, 0]).T) * scale
        if CAPPED:
            scores = soft_cap(scores, cap)
        scores = tl.where(index * PAGE + slots[None, :] < length, scores, float("-inf"))
        tl.store(best_ptr + seq * stride_best + index * HEADS + heads, tl.max(scores, axis=1))


def page_scores(q, cache, table, lengths, cap=30.0):
    seqs, heads, dim = q.shape
    best = torch.full((seqs, table.shape[1], heads), float("-inf"), device=q.device)
    page_score_kernel[(seqs,)](
        q, cache, table, lengths, best, dim**-0.5, cap, q.stride(0), cache.stride(0), table.stride(0), best.stride(0),
        HEADS=heads, DIM=dim, PAGE=cache.shape[1], CAPPED=cap > 0,
    )
    return best


if __name__ == "__main__":
    triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    q = torch.randn(3, 64, 64, device="cuda", dtype=torch.float16)
    cache = torch.randn(24, 32, 64, device="cuda", dtype=torch.float16)
    table = torch.randperm(24, device="cuda").int().view(3, 8)
    lengths = torch.tensor([250, 31, 100], dtype=torch.int32, device="cuda")
    print(page_scores(q, cache, table, lengths).shape)
