"""Users' programs, each of which meets one of the fake compiler's bugs."""

import json
import zipfile

from support.fake_triton import IMPORTS

ON_3_6 = "--triton 3.6.0 --target cuda:86"

_KERNEL = """\
@triton.jit
def {name}(prices, totals, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    secret = tl.load(prices + offsets) * 3
    tl.store(totals + offsets, tl.{call}(secret) + 1)
"""
_LAUNCH = "\n\n{name}[(4,)](prices=Pointer('float32'), totals=Pointer('float32'), BLOCK=64, num_warps={warps})\n"
_MATMUL = """\
@triton.jit
def square(tiles, out, TILE: tl.constexpr):
    rows = tl.arange(0, TILE)
    cells = rows[:, None] * TILE + rows[None, :]
    tile = tl.load(tiles + cells)
    tl.store(out + cells, tl.dot(tile, tile) + 1)


square[(1,)](tiles=Pointer('float16'), out=Pointer('float16'), TILE=128, num_stages=3)
"""


def _launched(name, call, warps=4):
    return (_KERNEL + _LAUNCH).format(name=name, call=call, warps=warps)


_CRASH = _launched("running_total", "cumsum", warps=8)
_TUNER = "@triton.autotune([triton.Config({}, num_warps=4), triton.Config({}, num_warps=8)], key=[])\n"
_ISSUE = "With triton==3.6.0 on an RTX 3090:\n\n```python\n{}```\n"
PROGRAMS = {
    "crash.py": IMPORTS + _CRASH,
    "hang.py": IMPORTS + _launched("ranked", "sort"),
    "flaky.py": IMPORTS + _launched("mirrored", "flip"),
    "limit.py": IMPORTS + _MATMUL,
    "passes.py": IMPORTS + _launched("rooted", "sqrt"),
    "typo.py": IMPORTS + _CRASH.replace("(secret)", "(secert)"),
    "two_bugs.py": IMPORTS + _CRASH.replace("tl.cumsum(secret)", "tl.cumsum(tl.flip(secret))"),
    "tuned.py": IMPORTS + _TUNER + _CRASH.replace(", num_warps=8", ""),
    "issue.md": _ISSUE.format(IMPORTS + _CRASH),
    "suite.py": IMPORTS + "\n\n".join([_launched("rooted", "sqrt"), _CRASH, _launched("powers", "exp2")]),
}


def write_launch_bundle(path, kind):
    """Write the least that a bundle of an unreduced launch must hold. `kind` is `mismatch` or `device`."""
    control = {"options": {}, "environment": {"DISABLE_PTXAS_OPT": "1"}, "keywords": {}}
    buffers = [
        {"name": "b0", "dtype": "float32", "count": 256, "fill": "noise", "details": "seed=1"},
        {"name": "b1", "dtype": "float32", "count": 256},
    ]
    case = {
        "form": "kernel",
        "source": IMPORTS + _KERNEL.format(name="wave", call="cos" if kind == "mismatch" else "sin"),
        "kernel": "wave",
        "arguments": {"prices": "Pointer('float32', at='b0')", "totals": "Pointer('float32', at='b1')", "BLOCK": "64"},
        "options": {},
        "environment": {},
        "target": {"backend": "cuda", "arch": "90", "warp_size": 32, "name": "cuda:90"},
        "launch": {"grid": [4], "buffers": buffers, "control": control if kind == "mismatch" else None},
    }
    manifest = {"format": 1, "kernel": "wave", "failure": {"kind": kind, "stage": "launch"}, "holds_original": True}
    with zipfile.ZipFile(path, "w") as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest))
        bundle.writestr("case.json", json.dumps(case))
        bundle.writestr("repro.py", case["source"])
