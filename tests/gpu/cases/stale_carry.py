"""The last step of a decaying sum. Triton 3.6.0 does not carry `before` round the loop, since it starts as `state`."""

import torch
import triton
import triton.language as tl


@triton.jit
def last_step(x_ptr, out_ptr, steps, width, decay, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < width
    state = tl.zeros([BLOCK], tl.float32)
    before = state
    for step in range(steps):
        x = tl.load(x_ptr + (row * steps + step) * width + lanes, mask=inside).to(tl.float32)
        before = state
        state = state * tl.cast(decay, tl.float32) + tl.sigmoid(x)
    tl.store(out_ptr + row * width + lanes, (state - before).to(tl.bfloat16), mask=inside)


@torch.compile
def change(x):
    out = torch.empty(len(x), 200, device="cuda", dtype=torch.bfloat16)
    last_step[(len(x),)](x, out, 12, 200, 0.9, BLOCK=256)
    return out


torch.manual_seed(0)
x = torch.randn(2048, 12, 200, device="cuda", dtype=torch.bfloat16)
state = torch.zeros(2048, 200, device="cuda")
for step in range(12):
    before, state = state, state * 0.9 + x[:, step].float().sigmoid()
torch.testing.assert_close(change(x).float(), state - before, atol=0.02, rtol=0.02)
