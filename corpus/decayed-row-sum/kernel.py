"""Smoothed band energy of a framed spectrogram, turned into a gain per band."""

import torch
import triton
import triton.language as tl


@triton.jit
def to_decibels(power, floor):
    return 4.342944819 * tl.log(tl.maximum(power, floor))


@triton.jit
def knee_gain(level, threshold, ratio, knee):
    over = level - threshold
    soft = (over + 0.5 * knee) * (over + 0.5 * knee) / (2.0 * knee)
    excess = tl.where(over > 0.5 * knee, over, tl.where(over < -0.5 * knee, 0.0, soft))
    return excess * (1.0 / ratio - 1.0)


@triton.jit
def band_gain_kernel(
    power_ptr, threshold_ptr, gain_ptr, level_ptr,
    n_frames, n_bands, n_bins, decay, ratio, knee,
    stride_clip, stride_frame, stride_band, stride_out,
    BANDS: tl.constexpr, BINS: tl.constexpr, KEEP_LEVEL: tl.constexpr,
):
    clip = tl.program_id(1)
    bands = tl.program_id(0) * BANDS + tl.arange(0, BANDS)
    bins = tl.arange(0, BINS)
    band_ok = bands < n_bands
    keep = band_ok[:, None] & (bins[None, :] < n_bins)
    tile = power_ptr + clip * stride_clip + bands[:, None] * stride_band + bins[None, :]

    energy = tl.zeros((BANDS,), dtype=tl.float32)
    weight = 0.0
    for frame in range(n_frames):
        power = tl.load(tile + frame * stride_frame, mask=keep, other=0.0)
        energy = energy * decay + tl.sum(power, axis=1)
        weight = weight * decay + 1.0

    level = to_decibels(energy / (weight * n_bins), 1e-10)
    threshold = tl.load(threshold_ptr + bands, mask=band_ok, other=0.0)
    gain = tl.exp(0.115129255 * knee_gain(level, threshold, ratio, knee))
    dest = clip * stride_out + bands
    tl.store(gain_ptr + dest, gain, mask=band_ok)
    if KEEP_LEVEL:
        tl.store(level_ptr + dest, level, mask=band_ok)


def band_gain(power, thresholds, decay=0.9, ratio=4.0, knee=6.0, keep_level=True):
    clips, n_frames, n_bands, n_bins = power.shape
    gain = torch.empty(clips, n_bands, device=power.device)
    level = torch.empty_like(gain)
    band_gain_kernel[(triton.cdiv(n_bands, 16), clips)](
        power, thresholds, gain, level,
        n_frames, n_bands, n_bins, decay, ratio, knee,
        power.stride(0), power.stride(1), power.stride(2), gain.stride(0),
        BANDS=16, BINS=triton.next_power_of_2(n_bins), KEEP_LEVEL=keep_level,
    )
    return (gain, level) if keep_level else gain


if __name__ == "__main__":
    power = torch.rand(2, 20, 40, 256, device="cuda")
    thresholds = torch.full((40,), -18.0, device="cuda")
    gain, level = band_gain(power, thresholds)
    print(gain.shape, level.shape)
