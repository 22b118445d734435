"""A kernel that Inductor generates, and replays from a CUDA graph. The fourth call has an index past the table."""

import torch


@torch.compile(mode="reduce-overhead")
def embed(table, tokens):
    return table[tokens] * 2


table, tokens = torch.randn(100, 64, device="cuda"), torch.arange(32, device="cuda")
for shift in (0, 1, 2, 90):
    print(embed(table, tokens + shift).sum().item())
