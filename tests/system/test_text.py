"""Text reads the same in every usual encoding."""

import pytest

from triton_repro.system.text import decode

PASTED_IR = "\xa0 \xa0 %0 = arith.addi %a, %b : i32 loc(#loc1)\n\xa0 \xa0 \xa0 }\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", [PASTED_IR, 40 * PASTED_IR, "\xa0 \xa0 #%:<>{}\n", "# café\nx = 1\n", "x = 1\n"])
def test_the_encoding_changes_nothing(text, encoding):
    assert decode(text.encode(encoding)) == text
