"""The round that docs/architecture.md works through is what the engine does."""

import re
from pathlib import Path

import pytest

from support import kernel_case
from support.fakes import oracle_of
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import Pass
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.passes.statements import delete_effects

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
FLOATS = "Pointer('float32')"


@pytest.mark.parametrize("jobs", [1, 4])
def test_the_table_shows_every_probe_of_the_search(jobs):
    section = PAGE.read_text().partition("## One round of the search")[2].partition("\n## ")[0]
    source = re.search(r"```python not-run\n(.*?)```", section, re.DOTALL)[1]
    table = [line.split(" | ")[:5] for line in re.findall(r"(?m)^\| (\d.*)", section.replace("`", ""))]
    rows = []

    class Watched(Reduction):
        def observe(self, pass_name, candidate, answer, *, has_won):
            removed = [name for name in ("min", "max", "sum", "argmax") if f"tl.{name}" not in candidate.case.source]
            row = [self.rounds[Kernel], pass_name, ", ".join(removed), candidate.tokens, answer.verdict.value]
            rows.append([str(cell) for cell in row])

    oracle = oracle_of(lambda case: "tl.argmax" in case.source, jobs)
    reduction = Watched(Kernel.of(kernel_case(source, src=FLOATS, out=FLOATS)), oracle)
    reduction.run([Pass(delete_effects)])
    assert rows == table
    assert [kernel.tokens for kernel in reduction.chain] == [85, 70, 42]
    assert oracle.runner.probes == len(table)
