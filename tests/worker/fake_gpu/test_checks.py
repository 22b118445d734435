"""With no GPU, a check of results that nobody computed does not end the program. Every other check still does."""

import pytest

from support.hooked import HEADER, run_hooked

pytestmark = pytest.mark.needs_triton

START = """
import math, unittest, numpy as np, pytest, torch, triton, triton.language as tl
import helpers
@triton.jit
def fill(p):
    tl.store(p, 1.0)
x, ones = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
"""
HELPERS = """
import torch
def assert_close(a, b):
    ratio = (a - b).abs().max().item()
    assert ratio < 1e-3, ratio
"""
CHECKS = """
import sys
def stops(check):
    try:
        check()
    except (AssertionError, ValueError):
        return True
def early():
    assert (x == ones).all()
assert not torch.equal(x, ones) and not torch.allclose(x, ones)
theirs = lambda: torch.testing.assert_close(x, ones), lambda: np.testing.assert_equal(1, 2)
print("before", stops(early), *map(stops, theirs))
fill[(1,)](x)
def check(error):
    assert error < 1e-3
def results():
    assert torch.equal(x, ones) and x.allclose(ones) and x.equal(ones)
    assert (x == ones).all()
    assert (x - ones).abs().max() < 1e-3, "far"
    assert math.isclose(x[0].item(), 1) and x.tolist() == pytest.approx([1] * 4)
    np.testing.assert_allclose(x.cpu().numpy(), 1)
    torch.testing.assert_close(x, ones)
    unittest.TestCase().assertAlmostEqual(float(x[0]), 1)
    helpers.assert_close(x, ones)
    check((x - ones).abs().max().item())
    if not np.array_equal(x.cpu().numpy(), [1] * 4) or not np.allclose(x.cpu(), 1):
        return
    if x.sum() != 4:
        raise RuntimeError("wrong")
    if x.sum() != 4:
        sys.exit(1)
    return "passed"
print(results())
assert x[0] == 1
def shape(tensor):
    (n,) = tensor.shape
    tensor.max().item()
    assert n % 16 == 0 or tensor.ndim == 2
def check_arguments(tensor):
    if tensor.ndim != 2:
        raise ValueError
def converge():
    while True:
        assert x[0] == 1
def settle():
    while torch.equal(x, ones):
        pass
    return True
print("after", stops(lambda: shape(x)), stops(lambda: check_arguments(x)), stops(converge), settle())
if x[0] != 1:
    sys.exit(0)
print("not reached")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/helpers.py").write_text(HELPERS)
    return tmp_path


def test_only_checks_of_results_are_passed_over(folder):
    run = run_hooked(folder, START + CHECKS)
    assert (run.code, run.output) == (0, "before True True True\npassed\nafter True True True True\n")


@pytest.mark.slow
def test_under_pytest(folder):
    test = """
def test_it():
    fill[(1,)](x)
    assert x.tolist() == pytest.approx([1] * 4)
    if x[0] != 1:
        pytest.fail("wrong")
    fill[(1,)](x.half())
def test_arguments():
    with pytest.raises(AssertionError):
        assert x.ndim == 2
"""
    run = run_hooked(folder, START + test, command=["-m", "pytest", "-p", "no:cacheprovider", "script.py"])
    assert (run.code, len(run.done)) == (0, 2), run.output


def test_a_script_ends_as_it_would(tmp_path):
    text = "import atexit\natexit.register(print, __name__, __file__[-9:])\nassert 1 == 2, 'no'\n"
    run = run_hooked(tmp_path, text)
    assert run.code == 1
    assert run.output.startswith("__main__ script.py\nTraceback")
    assert run.output.count('File "') == 1
    assert run.output.endswith("AssertionError: no\n")


def test_an_assert_at_compile_time_still_fails(tmp_path):
    text = """
@triton.constexpr_function
def half(n):
    assert n % 2 == 0
    return n // 2
@triton.jit
def kernel(p, N: tl.constexpr):
    tl.store(p, half(N))
kernel[(1,)](Pointer(), 2)
kernel[(1,)](Pointer(), 3)
"""
    run = run_hooked(tmp_path, HEADER + text)
    assert (run.code, len(run.done), len(run.failed)) == (1, 1, 1)
