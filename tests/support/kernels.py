"""Programs that compile, and need no torch."""

HEAD = """\
import triton
import triton.language as tl


class Tensor:
    def __init__(self, dtype):
        self.dtype = dtype

    def data_ptr(self):
        return 0


"""
GRAM = (
    HEAD
    + """\
@triton.jit
def gram(x, out, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    t, s = tl.arange(0, TILE), tl.arange(0, STEP)
    total = tl.zeros((TILE, TILE), tl.float32)
    for at in range(0, depth, STEP):
        left = tl.load(x + t[:, None] * depth + (at + s)[None, :])
        right = tl.load(x + (TILE + t)[None, :] * depth + (at + s)[:, None])
        total = tl.dot(left, right, total)
    tl.store(out + t[:, None] * TILE + t[None, :], total)


made = gram[(1,)](Tensor("float16"), Tensor("float32"), 1024, 64, 128, num_stages=5)
"""
)
# Triton 3.2.0 uses Turing's tensor cores for it, and 3.3.0 does not.
SQUARE = (
    HEAD
    + """\
@triton.jit
def square(x, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tile = tl.load(x + at)
    tl.store(out + at, tl.dot(tile, tile, out_dtype=tl.float16) + 1)


made = square[(1,)](Tensor("float16"), Tensor("float32"))
"""
)
