"""A spawned rank replays a CUDA graph. Its kernel stores a sum on each turn of the loop that adds to it."""

import torch
import triton
import triton.language as tl


@triton.jit
def running_totals(x_ptr, so_far_ptr, total_ptr, chunks, ROWS: tl.constexpr, CHUNK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.arange(0, CHUNK)
    total = tl.zeros([ROWS], tl.float32)
    for chunk in range(chunks):
        part = tl.sum(tl.load(x_ptr + (rows[:, None] * chunks + chunk) * CHUNK + cols[None, :]), axis=1)
        tl.store(so_far_ptr + rows * chunks + chunk, total)
        total += part
    tl.store(total_ptr + rows, total)


def work(rank):
    torch.manual_seed(rank)
    x = torch.zeros(512, 6, 256, device="cuda")
    so_far, total = torch.empty(512, 6, device="cuda"), torch.empty(512, device="cuda")
    running_totals.warmup(x, so_far, total, 6, ROWS=16, CHUNK=256, grid=(1,))[32, 1, 1](x, so_far, total, 6, 16, 256)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        running_totals[(32,)](x, so_far, total, 6, ROWS=16, CHUNK=256)
    for _ in range(3):
        graph.replay()
        x.normal_()
    graph.replay()
    torch.testing.assert_close(so_far, x.sum(2).cumsum(1) - x.sum(2), atol=0.01, rtol=0.01)


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
