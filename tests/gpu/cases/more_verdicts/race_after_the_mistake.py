"""Under unittest, with no seed. The first kernel has the mistake, and the last has a race on a word that nobody reads."""

import unittest

import torch
import triton
import triton.language as tl


@triton.jit
def means(x_ptr, out_ptr, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out_ptr + row, tl.sum(tl.load(x_ptr + row * WIDTH + tl.arange(0, WIDTH)), 0) / (WIDTH - 1))


@triton.jit
def some_mean(means_ptr, sample_ptr):
    tl.store(sample_ptr, tl.load(means_ptr + tl.program_id(0)))


class Means(unittest.TestCase):
    def test_a_shape(self):
        out = torch.empty(8, device="cuda")
        means[(8,)](torch.randn(8, 32, device="cuda"), out, WIDTH=32)
        self.assertTrue(out.isfinite().all())

    def test_values(self):
        x, out, sample = torch.randn(600, 64, device="cuda"), torch.empty(600, device="cuda"), torch.empty(1, device="cuda")
        means[(600,)](x, out, WIDTH=64)
        some_mean[(600,)](out, sample)
        self.assertTrue(torch.allclose(out, x.mean(1), atol=1e-5))


if __name__ == "__main__":
    unittest.main()
