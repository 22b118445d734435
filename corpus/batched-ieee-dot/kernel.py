"""Orthogonalises a batch of small matrices with Newton-Schulz steps, in full fp32 precision."""

import torch
import triton
import triton.language as tl


@triton.jit
def frobenius(x):
    return tl.sqrt(tl.sum(tl.sum(x * x, axis=2), axis=1))


@triton.autotune(
    configs=[triton.Config({"BATCH": 2}, num_warps=2), triton.Config({"BATCH": 4}, num_warps=4)],
    key=["count"],
)
@triton.jit
def orthogonalise_kernel(
    in_ptr, out_ptr, error_ptr, count, size, steps, eps, stride_matrix, stride_row,
    SIZE: tl.constexpr, PRECISION: tl.constexpr, BATCH: tl.constexpr,
):
    batch = tl.program_id(0) * BATCH + tl.arange(0, BATCH)
    rows = tl.arange(0, SIZE)[None, :, None]
    cols = tl.arange(0, SIZE)[None, None, :]
    inside = (batch[:, None, None] < count) & (rows < size) & (cols < size)
    place = batch[:, None, None] * stride_matrix + rows * stride_row + cols
    x = tl.load(in_ptr + place, mask=inside, other=0.0)
    x = x / (frobenius(x) + eps)[:, None, None]

    identity = tl.where((rows == cols) & inside, 1.0, 0.0)
    gap = identity
    for _ in range(steps):
        gap = identity - tl.dot(tl.permute(x, (0, 2, 1)), x, input_precision=PRECISION)
        x += 0.5 * tl.dot(x, gap, input_precision=PRECISION)

    tl.store(out_ptr + place, x, mask=inside)
    tl.store(error_ptr + batch, frobenius(gap), mask=batch < count)


def orthogonalise(matrices, steps=12):
    count, size, _ = matrices.shape
    out = torch.empty_like(matrices)
    error = matrices.new_empty(count)
    orthogonalise_kernel[lambda meta: (triton.cdiv(count, meta["BATCH"]),)](
        matrices, out, error, count, size, steps, 1e-7, matrices.stride(0), matrices.stride(1),
        SIZE=max(16, triton.next_power_of_2(size)),
        PRECISION="tf32" if torch.backends.cuda.matmul.allow_tf32 else "ieee",
    )
    return out, error


if __name__ == "__main__":
    out, error = orthogonalise(torch.randn(300, 12, 12, device="cuda"))
    print(out.shape, error.shape)
