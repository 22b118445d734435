"""Only the 30th of 60 launches divides a negative number, which Triton 3.6.0 gets wrong. The check comes last."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_bucket_bias(score_ptr, table_ptr, out_ptr, centre, KEYS: tl.constexpr, SPAN: tl.constexpr):
    at = tl.program_id(0) * KEYS + tl.arange(0, KEYS)
    bucket = (tl.arange(0, KEYS) - centre) // SPAN + 20
    tl.store(out_ptr + at, tl.load(score_ptr + at) + tl.load(table_ptr + bucket))


torch.manual_seed(0)
score, table = torch.randn(4, 1024, device="cuda"), torch.randn(200, device="cuda")
got, want = [], []
for step in range(60):
    centre = 512 if step == 29 else -32 * (step + 1)
    out = torch.empty_like(score)
    add_bucket_bias[(4,)](score, table, out, centre, KEYS=1024, SPAN=32)
    got.append(out)
    want.append(score + table[torch.div(torch.arange(1024, device="cuda") - centre, 32, rounding_mode="trunc") + 20])
torch.testing.assert_close(torch.stack(got), torch.stack(want))
