import torch

@torch.compile
def narrow(x):
    return (x * 2).to(torch.float8_e5m2)

narrow(torch.zeros(64, device="cuda", dtype=torch.float64))
