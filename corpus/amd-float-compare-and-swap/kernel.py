"""Multiplies each ray's transmittance by that of its segments, with a compare-and-swap loop as the atomic product."""

import torch
import triton
import triton.language as tl


@triton.jit
def softplus(x):
    return tl.where(x > 20.0, x, tl.log(1.0 + tl.exp(x)))


@triton.jit
def atomic_multiply(ptr, factor):
    expected = tl.load(ptr)
    found = tl.atomic_cas(ptr, expected, expected * factor)
    while found != expected:
        expected = found
        found = tl.atomic_cas(ptr, expected, expected * factor)


@triton.jit
def transmittance_kernel(
    density_ptr, depth_ptr, ray_ptr, count_ptr, alpha_ptr, light_ptr,
    shift, cutoff, stride_density, stride_depth,
    SAMPLES: tl.constexpr, KEEP_ALPHA: tl.constexpr,
):
    segment = tl.program_id(0)
    samples = tl.arange(0, SAMPLES)
    live = samples < tl.load(count_ptr + segment)
    raw = tl.load(density_ptr + segment * stride_density + samples, mask=live, other=0.0)
    near = tl.load(depth_ptr + segment * stride_depth + samples, mask=live, other=0.0)
    far = tl.load(depth_ptr + segment * stride_depth + samples + 1, mask=live, other=0.0)
    thickness = softplus(raw.to(tl.float32) + shift) * (far - near)
    if KEEP_ALPHA:
        tl.store(alpha_ptr + segment * stride_density + samples, 1.0 - tl.exp(-thickness), mask=live)
    total = tl.sum(thickness, axis=0)
    if total > cutoff:
        atomic_multiply(light_ptr + tl.load(ray_ptr + segment), tl.exp(-total))


def transmittance(density, depth, rays, counts, n_rays):
    segments, samples = density.shape
    alpha = torch.zeros_like(density)
    light = torch.ones(n_rays, device=density.device)
    transmittance_kernel[(segments,)](
        density, depth, rays, counts, alpha, light, -1.0, 1e-4, density.stride(0), depth.stride(0),
        SAMPLES=triton.next_power_of_2(samples), KEEP_ALPHA=True, num_warps=2,
    )
    return light, alpha


if __name__ == "__main__":
    density = torch.randn(500, 96, device="cuda")
    depth = torch.rand(500, 97, device="cuda").cumsum(1)
    rays = torch.randint(0, 128, (500,), device="cuda")
    counts = torch.randint(1, 97, (500,), device="cuda", dtype=torch.int32)
    light, alpha = transmittance(density, depth, rays, counts, 128)
    print(light.shape, alpha.shape)
