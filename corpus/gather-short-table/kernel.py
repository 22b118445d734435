"""Expands 2-bit weights through a four-entry codebook that each output channel has to itself."""

import torch
import triton
import triton.language as tl


@triton.jit
def unpack_codes(words, positions):
    return (words >> (2 * (positions % 16))[:, None]) & 3


@triton.jit
def expand_kernel(
    packed_ptr, book_ptr, scale_ptr, outlier_ptr, out_ptr,
    n_rows, n_channels, clip, stride_packed, stride_book, stride_scale, stride_out,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, GROUP: tl.constexpr, OUTLIERS: tl.constexpr,
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    channel_ok = channels[None, :] < n_channels
    inside = (rows[:, None] < n_rows) & channel_ok

    entries = tl.arange(0, 4)
    book = tl.load(book_ptr + entries[:, None] * stride_book + channels[None, :], mask=channel_ok, other=0.0)
    words = tl.load(packed_ptr + (rows // 16)[:, None] * stride_packed + channels[None, :], mask=inside, other=0)
    weights = tl.gather(book, unpack_codes(words, rows), axis=0)

    scale = tl.load(scale_ptr + (rows // GROUP)[:, None] * stride_scale + channels[None, :], mask=inside, other=1.0)
    weights = weights * scale.to(tl.float32)
    dest = rows[:, None] * stride_out + channels[None, :]
    if OUTLIERS:
        exact = tl.load(outlier_ptr + dest, mask=inside, other=0.0).to(tl.float32)
        weights = tl.where(exact != 0.0, exact, weights)
    weights = tl.minimum(tl.maximum(weights, -clip), clip)
    tl.store(out_ptr + dest, weights.to(out_ptr.dtype.element_ty), mask=inside)


def expand(packed, book, scale, outliers=None, clip=6.0):
    n_rows, n_channels = packed.shape[0] * 16, packed.shape[1]
    out = torch.empty(n_rows, n_channels, device=packed.device, dtype=scale.dtype)
    expand_kernel[(triton.cdiv(n_rows, 256), triton.cdiv(n_channels, 4))](
        packed, book, scale, out if outliers is None else outliers, out,
        n_rows, n_channels, clip, packed.stride(0), book.stride(0), scale.stride(0), out.stride(0),
        ROWS=256, CHANNELS=4, GROUP=n_rows // scale.shape[0], OUTLIERS=outliers is not None,
    )
    return out


if __name__ == "__main__":
    packed = torch.randint(0, 2**31 - 1, (64, 48), dtype=torch.int32, device="cuda")
    book = torch.randn(4, 48, device="cuda")
    scale = torch.rand(16, 48, device="cuda", dtype=torch.float16)
    print(expand(packed, book, scale, torch.zeros(1024, 48, device="cuda", dtype=torch.float16)).shape)
