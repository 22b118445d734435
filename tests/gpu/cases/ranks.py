"""Two spawned ranks call a compiled kernel directly. The second gives it a wild index."""

import torch
import triton
import triton.language as tl


@triton.jit
def gather(x_ptr, index_ptr, out_ptr, gain, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(out_ptr + lanes, gain * tl.load(x_ptr + tl.load(index_ptr + lanes)))


def work(rank):
    x, index = torch.randn(64, device="cuda"), torch.arange(64, device="cuda") + (rank << 40)
    out = torch.empty_like(x)
    compiled = gather.warmup(x, index, out, 2.0, BLOCK=64, grid=(1,))
    compiled[1, 1, 1](x, index, out, 2.0, 64)
    print(out.sum().item())


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
