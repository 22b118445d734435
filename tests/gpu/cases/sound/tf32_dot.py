"""A float32 matrix product, whose inputs the GPU rounds to TF32."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows[:, None] * K + ks[None, :], (rows[:, None] < M) & (ks[None, :] < K), 0.0)
        b = tl.load(b_ptr + ks[:, None] * N + cols[None, :], (ks[:, None] < K) & (cols[None, :] < N), 0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], total, (rows[:, None] < M) & (cols[None, :] < N))


M, N, K = 128, 128, 2048
a, b = (torch.randn(shape, device="cuda").to(torch.float32) for shape in ((M, K), (K, N)))
c = torch.empty(M, N, device="cuda", dtype=torch.float32)
matmul[lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))](a, b, c, M, N, K, BM=64, BN=64, BK=32)
