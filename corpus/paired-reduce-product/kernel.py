"""Mixes feature maps through a small matrix, keeping each output's leading term for attribution."""

import torch
import triton
import triton.language as tl


@triton.jit
def sum_and_first(total_a, first_a, total_b, first_b):
    return total_a + total_b, first_a


@triton.jit
def load_tile(ptr, rows, cols, n_rows, n_cols, stride):
    inside = (rows[:, None] < n_rows) & (cols[None, :] < n_cols)
    return tl.load(ptr + rows[:, None] * stride + cols[None, :], mask=inside, other=0.0)


@triton.jit
def mix_kernel(
    x_ptr, mix_ptr, bias_ptr, out_ptr, share_ptr,
    pixels, n_in, n_out, slope, stride_x, stride_mix, stride_out,
    PIXELS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, LEAKY: tl.constexpr,
):
    rows = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    outs = tl.program_id(1) * OUT + tl.arange(0, OUT)
    ins = tl.arange(0, IN)
    x = load_tile(x_ptr, rows, ins, pixels, n_in, stride_x)
    mix = load_tile(mix_ptr, ins, outs, n_in, n_out, stride_mix)

    terms = x[:, :, None] * mix[None, :, :]
    total, leading = tl.reduce((terms, terms), 1, sum_and_first)
    share = tl.abs(leading) / (tl.abs(total) + 1e-6)

    total += tl.load(bias_ptr + outs, mask=outs < n_out, other=0.0)[None, :]
    if LEAKY:
        total = tl.where(total > 0, total, total * slope)
    dest = rows[:, None] * stride_out + outs[None, :]
    inside = (rows[:, None] < pixels) & (outs[None, :] < n_out)
    tl.store(out_ptr + dest, total, mask=inside)
    tl.store(share_ptr + dest, tl.minimum(share, 1.0), mask=inside)


def mix_channels(x, mix, bias, slope=0.1):
    pixels, n_in = x.shape
    n_out = mix.shape[1]
    out = x.new_empty(pixels, n_out)
    share = torch.empty_like(out)
    mix_kernel[(triton.cdiv(pixels, 16), triton.cdiv(n_out, 16))](
        x, mix, bias, out, share, pixels, n_in, n_out, slope, x.stride(0), mix.stride(0), out.stride(0),
        PIXELS=16, IN=triton.next_power_of_2(n_in), OUT=16, LEAKY=slope != 0,
    )
    return out, share


if __name__ == "__main__":
    x = torch.randn(900, 24, device="cuda")
    out, share = mix_channels(x, torch.randn(24, 40, device="cuda"), torch.zeros(40, device="cuda"))
    print(out.shape, share.shape)
