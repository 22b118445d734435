"""Turns channels-last activations into channels-first through shared memory, normalising them on the way."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def tile_indices(row0, col0, ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr):
    rows = row0 + gl.arange(0, ROWS, layout=gl.SliceLayout(1, layout))
    cols = col0 + gl.arange(0, COLS, layout=gl.SliceLayout(0, layout))
    return rows[:, None], cols[None, :]


@gluon.jit
def to_planes_kernel(
    x_ptr, mean_ptr, gain_ptr, out_ptr, pixels, channels, stride_image,
    PIXELS: gl.constexpr, CHANNELS: gl.constexpr, RELU: gl.constexpr,
):
    blocked: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    swizzled: gl.constexpr = gl.SwizzledSharedLayout(4, 1, 8, [1, 0])
    pixel0 = gl.program_id(0) * PIXELS
    channel0 = gl.program_id(1) * CHANNELS
    image = gl.program_id(2) * stride_image

    pixel, channel = tile_indices(pixel0, channel0, PIXELS, CHANNELS, blocked)
    x = gl.load(x_ptr + image + pixel * channels + channel, mask=(pixel < pixels) & (channel < channels))
    mean = gl.load(mean_ptr + channel, mask=channel < channels)
    gain = gl.load(gain_ptr + channel, mask=channel < channels)
    x = (x - mean) * gain
    if RELU:
        x = gl.where(x > 0, x, x - x)

    staged = gl.allocate_shared_memory(gl.float32, [PIXELS, CHANNELS], swizzled)
    staged.store(x)
    planes = staged.permute((1, 0)).load(blocked)

    plane, spot = tile_indices(channel0, pixel0, CHANNELS, PIXELS, blocked)
    gl.store(out_ptr + image + plane * pixels + spot, planes, mask=(plane < channels) & (spot < pixels))


def to_planes(x, mean, gain, relu=False):
    images, pixels, channels = x.shape
    out = x.new_empty(images, channels, pixels)
    to_planes_kernel[(triton.cdiv(pixels, 64), triton.cdiv(channels, 32), images)](
        x, mean, gain, out, pixels, channels, x.stride(0), PIXELS=64, CHANNELS=32, RELU=relu, num_warps=4
    )
    return out


if __name__ == "__main__":
    x = torch.randn(2, 784, 96, device="cuda")
    print(to_planes(x, x.mean((0, 1)), 1 / x.std((0, 1))).shape)
