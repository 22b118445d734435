"""The quick tier is every test with none of these markers, and such a test gets no real Triton."""

import pytest

NOT_QUICK = ("needs_triton", "heavy", "slow", "gpu")

_quick_test = None  # the id of the running test, if it is in the quick tier


def is_quick(test):
    return not any(test.get_closest_marker(name) for name in NOT_QUICK)


def note_start_of(test):
    global _quick_test
    _quick_test = test.nodeid if is_quick(test) else None


def is_in_quick_test():
    return _quick_test is not None


def require_marker():
    """Fail the running test if it is in the quick tier. Whatever hands out a real release calls this first."""
    if _quick_test:
        pytest.fail(
            f"{_quick_test} asks for a real Triton release, and `make quick` runs with none. "
            "Mark the test, or its module, with pytest.mark.needs_triton.",
            pytrace=False,
        )
