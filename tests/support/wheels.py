"""Not every Python has a wheel of every Triton release. A test that needs one which does not exist is skipped."""

import re
import sys

import pytest
from packaging.specifiers import SpecifierSet

_RELEASES_BY_PYTHON = {(3, 10): "<3.9", (3, 13): ">=3.2", (3, 14): ">=3.5"}
_HAS_A_WHEEL = SpecifierSet(_RELEASES_BY_PYTHON.get(sys.version_info[:2], ""))
_RELEASE = re.compile(r"3\.\d\.\d")

LACKS_SOME_RELEASE = len(_HAS_A_WHEEL) > 0


def require_wheels(*words):
    """Skip the test if a word names a release that this Python cannot have. A word may be a list or a range of them."""
    for word in map(str, words):
        for part in re.split(r",|\.\.", word):
            if _RELEASE.fullmatch(part) and part not in _HAS_A_WHEEL:
                pytest.skip(f"Triton {part} has no wheel for Python {sys.version_info.major}.{sys.version_info.minor}")
