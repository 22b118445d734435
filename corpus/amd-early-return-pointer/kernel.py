"""Writes new keys, rotated by position, to a ring buffer or to the first slots that are never evicted."""

import torch
import triton
import triton.language as tl


@triton.jit
def rotate(low, high, angle):
    cos, sin = tl.cos(angle), tl.sin(angle)
    return low * cos - high * sin, high * cos + low * sin


@triton.jit
def append_keys_kernel(
    key_ptr, position_ptr, owner_ptr, length_ptr, freq_ptr, cache_ptr,
    sinks, window, stride_key, stride_seq, stride_slot,
    HEADS: tl.constexpr, HALF: tl.constexpr,
):
    token = tl.program_id(0)
    position = tl.load(position_ptr + token)
    owner = tl.load(owner_ptr + token)
    lanes = tl.arange(0, HALF)
    tile = tl.arange(0, HEADS)[:, None] * 2 * HALF + lanes[None, :]

    if position < sinks:
        dest = cache_ptr + owner * stride_seq + position * stride_slot
    else:
        if position < tl.load(length_ptr + owner) - window:
            return
        dest = cache_ptr + owner * stride_seq + (sinks + (position - sinks) % window) * stride_slot

    source = key_ptr + token * stride_key + tile
    angle = position.to(tl.float32) * tl.load(freq_ptr + lanes)[None, :]
    low, high = rotate(tl.load(source).to(tl.float32), tl.load(source + HALF).to(tl.float32), angle)
    tl.store(dest + tile, low.to(cache_ptr.dtype.element_ty))
    tl.store(dest + tile + HALF, high.to(cache_ptr.dtype.element_ty))


def append_keys(keys, positions, owners, lengths, cache, sinks=4):
    tokens, heads, dim = keys.shape
    freq = 10000.0 ** -(torch.arange(0, dim, 2, device=keys.device) / dim)
    append_keys_kernel[(tokens,)](
        keys, positions, owners, lengths, freq, cache,
        sinks, cache.shape[1] - sinks, keys.stride(0), cache.stride(0), cache.stride(1),
        HEADS=heads, HALF=dim // 2,
    )


if __name__ == "__main__":
    ints = dict(device="cuda", dtype=torch.int32)
    keys = torch.randn(200, 8, 64, device="cuda", dtype=torch.float16)
    cache = torch.zeros(2, 68, 8, 64, device="cuda", dtype=torch.float16)
    steps = torch.arange(200, **ints)
    append_keys(keys, steps % 100, steps // 100, torch.full((2,), 100, **ints), cache)
    print(cache.shape)
