"""A linear layer with bf16 activations and MXFP4 weights that are packed two to a byte along the outputs."""

import torch
import triton
import triton.language as tl


@triton.jit
def swizzled_tile(pid, tiles_m, tiles_n, BAND: tl.constexpr):
    band = pid // (BAND * tiles_n)
    height = tl.minimum(tiles_m - band * BAND, BAND)
    within = pid % (BAND * tiles_n)
    return band * BAND + within % height, within // height


@triton.jit
def fp4_linear_kernel(
    x_ptr, w_ptr, scale_ptr, bias_ptr, out_ptr,
    tokens, n_out, n_in, stride_x, stride_w, stride_scale, stride_out,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SILU: tl.constexpr,
):
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(tokens, BM), n_out // BN, 4)
    rows = tile_m * BM + tl.arange(0, BM)
    cols = tile_n * BN + tl.arange(0, BN)
    pairs = tile_n * (BN // 2) + tl.arange(0, BN // 2)
    inner = tl.arange(0, BK)
    row_ok = rows[:, None] < tokens
    x_tile = x_ptr + rows[:, None] * stride_x + inner[None, :]
    w_tile = w_ptr + inner[:, None] * stride_w + pairs[None, :]
    scale_tile = scale_ptr + cols[:, None] * stride_scale + tl.arange(0, BK // 32)[None, :]

    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for _ in range(n_in // BK):
        x = tl.load(x_tile, mask=row_ok, other=0.0)
        acc = tl.dot_scaled(x, None, "bf16", tl.load(w_tile), tl.load(scale_tile), "e2m1", acc, rhs_k_pack=False)
        x_tile += BK
        w_tile += BK * stride_w
        scale_tile += BK // 32

    acc += tl.load(bias_ptr + cols).to(tl.float32)[None, :]
    if SILU:
        acc *= tl.sigmoid(acc)
    tl.store(out_ptr + rows[:, None] * stride_out + cols[None, :], acc.to(tl.bfloat16), mask=row_ok)


def fp4_linear(x, weight, scale, bias):
    tokens, n_in = x.shape
    n_out = weight.shape[1] * 2
    out = x.new_empty(tokens, n_out)
    fp4_linear_kernel[(triton.cdiv(tokens, 64) * (n_out // 128),)](
        x, weight, scale, bias, out, tokens, n_out, n_in,
        x.stride(0), weight.stride(0), scale.stride(0), out.stride(0),
        BM=64, BN=128, BK=64, SILU=True, num_stages=2,
    )
    return out


if __name__ == "__main__":
    x = torch.randn(100, 512, device="cuda", dtype=torch.bfloat16)
    weight = torch.randint(0, 256, (512, 128), device="cuda", dtype=torch.uint8)
    scale = torch.full((256, 16), 127, device="cuda", dtype=torch.uint8)
    print(fp4_linear(x, weight, scale, torch.zeros(256, device="cuda")).shape)
