"""A kernel that Inductor generates takes the logarithm of negative numbers."""

import torch


@torch.compile
def surprise(p):
    return -(p - 0.25).log() * 2


torch.manual_seed(0)
assert surprise(torch.rand(4096, device="cuda")).isfinite().all()
