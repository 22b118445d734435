import os
import subprocess
import sys
import unittest

import pytest
import triton
from kernels import Pointer, crash, fill, hopeless, too_many_threads, tuned


@pytest.mark.parametrize("name", ["a b", '<&"]]>'])
def test_crash(name):
    crash()
    fill[(1,)](Pointer(), 2, 32)


@pytest.fixture(scope="module")
def crashed():
    crash()


@pytest.mark.parametrize("number", [1, 2])
def test_fixture(crashed, number):
    pass


def test_fixture_by_name(request):
    request.getfixturevalue("crashed")


def test_reports_what_it_caught():
    errors = []
    try:
        too_many_threads()
    except triton.OutOfResources:
        errors.append("too many threads")
    assert not errors


def test_exit():
    os._exit(3)


def test_expected():
    for size in (8, 3):
        with pytest.raises(triton.CompilationError, match=r"B is 8|power of 2"):
            fill[(1,)](Pointer(), 2, size)


def test_another_error_is_expected():
    with pytest.raises(KeyError):
        too_many_threads()


@pytest.mark.xfail(strict=True)
def test_xfail():
    crash()


@pytest.mark.xfail(raises=ValueError)
def test_xfail_with_the_librarys_error():
    try:
        too_many_threads()
    except triton.OutOfResources as error:
        raise ValueError("too many warps") from error


def test_fallback():
    try:
        too_many_threads()
    except triton.OutOfResources:
        fill[(1,)](Pointer(), 2, 64)


def test_tuned():
    tuned[(1,)](Pointer(), 2)


def test_no_config_works():
    hopeless[(1,)](Pointer(), 2)


def test_looks_inside():
    assert "st.global" in fill.warmup(Pointer(), 3, 16, grid=(1,)).asm["ptx"]


def test_unknown_option():
    fill[(1,)](Pointer(), 2, 16, waves_per_eu=2)


def test_subprocess():
    subprocess.run([sys.executable, "-c", "import kernels; kernels.crash()"], check=True)


@pytest.mark.skipif(triton.runtime.driver.active.get_current_target().arch < 90, reason="needs Hopper")
def test_skipped():
    pass


def test_dies():
    raise OSError("no driver")


def test_wrong_result():
    fill[(1,)](Pointer(), 2, 16)
    pytest.fail("wrong")


class TestSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        crash()

    def test_first(self):
        pass

    def test_second(self):
        pass


class TestCases(unittest.TestCase):
    def test_crash(self):
        crash()

    def test_expected(self):
        with self.assertRaises(triton.OutOfResources):
            too_many_threads()

    @unittest.expectedFailure
    def test_xfail(self):
        crash()

    @unittest.skip("not today")
    def test_skipped(self):
        pass
