"""A test that asks for a real release cannot stay in the quick tier."""

import pytest

from support import release, repro
from support.programs import PROGRAMS


def test_a_test_with_no_marker_is_refused_a_release():
    with pytest.raises(pytest.fail.Exception, match=r"Mark the test, or its module, with pytest\.mark\.needs_triton"):
        release("3.6.0")


def test_a_command_that_it_starts_finds_no_release_and_fetches_none(tmp_path, no_releases):
    (tmp_path / "crash.py").write_text(PROGRAMS["crash.py"])
    result = repro("shrink", "crash.py", "--triton", "3.6.0", "--target", "cuda:80", cwd=tmp_path)
    assert "pip could not fetch triton==3.6.0" in result.stderr
    [trace] = no_releases.glob("*/*triton==3.6.0")
    trace.unlink()  # or the fixture would fail this test, as it does any other that leaves one
