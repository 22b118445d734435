"""A long log reads the same wherever the sample of its encoding happens to end."""

import pytest

from triton_repro.inputs.read.logs.chunks import HEAD_SIZE, chunks_of


@pytest.mark.parametrize(("encoding", "width"), [("utf-8", 1), ("utf-8-sig", 1), ("utf-16", 2)])
@pytest.mark.parametrize("shift", range(1, 9))
def test_a_character_may_lie_across_the_end_of_the_sample(tmp_path, encoding, width, shift):
    text = "\n" * (HEAD_SIZE // width - shift) + "\xa0\N{FIRE}\xa0 %0 = arith.addi\n"
    (tmp_path / "log").write_text(text, encoding)
    read = "".join(chunk.text for chunk in chunks_of(tmp_path / "log"))
    assert read.removeprefix("\ufeff") == text
