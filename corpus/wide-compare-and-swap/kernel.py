"""Finds each row's best logit across blocks, by racing to publish a 64-bit word of score and index."""

import torch
import triton
import triton.language as tl


@triton.jit
def pack(score, index):
    bits = score.to(tl.int32, bitcast=True)
    ordered = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return (ordered.to(tl.int64) << 32) | index.to(tl.int64)


@triton.jit
def publish(slot_ptr, word):
    seen = tl.load(slot_ptr, volatile=True)
    retries = 0
    while seen < word:
        found = tl.atomic_cas(slot_ptr, seen, word)
        seen = tl.where(found == seen, word, found)
        retries += 1
    return retries


@triton.jit
def best_token_kernel(
    logits_ptr, counts_ptr, best_ptr, retries_ptr,
    vocab, temperature, penalty, stride_logits, stride_counts,
    BLOCK: tl.constexpr, PENALIZE: tl.constexpr,
):
    row = tl.program_id(0)
    start = tl.program_id(1) * BLOCK
    ids = start + tl.arange(0, BLOCK)
    inside = ids < vocab
    logits = tl.load(logits_ptr + row * stride_logits + ids, mask=inside, other=float("-inf")).to(tl.float32)
    if PENALIZE:
        counts = tl.load(counts_ptr + row * stride_counts + ids, mask=inside, other=0)
        damped = tl.where(logits > 0, logits / penalty, logits * penalty)
        logits = tl.where(counts > 0, damped, logits)
    score, place = tl.max(logits / temperature, axis=0, return_indices=True)
    retries = publish(best_ptr + row, pack(score, start + place))
    if retries > 1:
        tl.atomic_add(retries_ptr, retries - 1)


def best_tokens(logits, counts, temperature=0.7, penalty=1.2):
    rows, vocab = logits.shape
    best = torch.full((rows,), torch.iinfo(torch.int64).min, device=logits.device)
    retries = torch.zeros(1, dtype=torch.int32, device=logits.device)
    best_token_kernel[(rows, triton.cdiv(vocab, 1024))](
        logits, counts, best, retries, vocab, temperature, penalty, logits.stride(0), counts.stride(0),
        BLOCK=1024, PENALIZE=penalty != 1,
    )
    return best & 0xFFFFFFFF


if __name__ == "__main__":
    logits = torch.randn(8, 32000, device="cuda", dtype=torch.float16)
    print(best_tokens(logits, torch.zeros(8, 32000, dtype=torch.int32, device="cuda")).shape)
