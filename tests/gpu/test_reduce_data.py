"""The patterns that take the place of a tensor's real contents tell next to nothing of them."""

from dataclasses import replace

import pytest

from support import kernel_case
from triton_repro.gpu.reduce_data import LaunchData, use_a_pattern
from triton_repro.model.launch import Buffer, Launch, Summary


def patterns(dtype, least, greatest):
    launch = Launch((1,), (Buffer("b0", dtype, 10, "recorded", "'/data'"),))
    case = replace(kernel_case("@triton.jit\ndef k(p):\n    pass\n"), launch=launch)
    data = LaunchData(case, {"b0": Summary(least, greatest, 0, 0)}, keeps_room=True)
    return [" ".join(value for _, value in edit.fields) for edit in use_a_pattern(data)]


def test_a_pattern_shows_one_digit_of_the_least_and_the_greatest_value():
    assert patterns("int64", 1234, 48271)[-6:] == [
        "ramp 2000, 4222",
        "integers seed=0, low=2000, high=40000",
        "full 40000",
        "full 2000",
        "full 50000",
        "full 1000",
    ]


@pytest.mark.parametrize("secret", [918273645, -918273645])
def test_a_single_value_stays_private(secret):
    assert patterns("int64", secret, secret) == patterns("int64", secret + 12345, secret + 12345)


def test_a_constant_fits_the_tensors_type():
    assert patterns("uint8", 0, 255)[-2:] == ["full 200", "full 0"]
