"""A test of a kernel that gets its rows as addresses. One program far into the grid fails an assertion or strays."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def pick(tables_ptr, which_ptr, out_ptr, limit, WIDTH: tl.constexpr):
    item = tl.program_id(0)
    table = tl.load(tables_ptr + item % 2).to(tl.pointer_type(tl.float16))
    which = tl.load(which_ptr + item)
    tl.device_assert(which < limit, "no such row")
    lanes = tl.arange(0, WIDTH)
    row = tl.load(table + which * WIDTH + lanes)
    tl.store(out_ptr + item * WIDTH + lanes, tl.sigmoid(row.to(tl.float32)).to(tl.float16))


@pytest.mark.parametrize("debug", [False, True], ids=["stray", "asserted"])
def test_pick(debug):
    items = 64 if debug else 100_000
    tables = [torch.randn(50, 64, device="cuda", dtype=torch.float16) for _ in range(2)]
    addresses = torch.tensor([table.data_ptr() for table in tables], device="cuda")
    which = torch.randint(0, 50, (items,), device="cuda")
    which[items * 2 // 3] = 1 << 33
    out = torch.empty(items, 64, device="cuda", dtype=torch.float16)
    pick[(items,)](addresses, which, out, 50, WIDTH=64, debug=debug)
    assert out.isfinite().all()
