"""A small model under torch.compile, forwards and backwards."""

import torch
from torch import nn

torch.manual_seed(0)
layers = [nn.Embedding(100, 96), nn.LayerNorm(96), nn.Linear(96, 200), nn.GELU(), nn.Dropout(0.1), nn.Linear(200, 100)]
model = nn.Sequential(*layers).cuda()
loss = torch.compile(lambda tokens: nn.functional.cross_entropy(model(tokens), tokens))
for _ in range(2):
    loss(torch.randint(0, 100, (48,), device="cuda")).backward()
