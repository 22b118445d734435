"""The manifest's `launch`: a failure on the GPU, with no path and no line that was reduced away."""

from __future__ import annotations

import difflib
import itertools

from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.tensors import EMBEDDED_LIMIT, real_tensors
from triton_repro.lang.python.editing import statement_line
from triton_repro.model.case import KernelCase, kernel_of, launch_of
from triton_repro.model.finding import Suspect
from triton_repro.model.manifest import LaunchRow, WorkaroundRow
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.variations.knobs import as_workaround
from triton_repro.runners.trace import Trace
from triton_repro.toolchains.assemblers import VARIABLES

_QUOTED = 80


def launch_row(
    case: KernelCase, diagnosis: Diagnosis, suspect: Suspect, complete: bool, include_data: bool
) -> LaunchRow:
    """The origins of `case` lead to those that `diagnosis` counts."""
    lines = case.source.split("\n")
    now_at = {place.line: statement_line(case.source, line) for line, place in case.origins.items()}

    def quoted(line: int) -> str | None:
        text = lines[now_at[line] - 1].strip() if line in now_at else None
        return text and f"At `{text if len(text) <= _QUOTED else text[:_QUOTED] + '...'}`"

    sighting, kept = suspect.sighting, dict(case.arguments)
    summary = diagnosis.sentences(quoted)
    if sighting:
        summary.append(f"In the program, it was launch {sighting.number} of this kernel.")
    if (tries := launch_of(case).tries) > 1:
        summary.append(f"It is flaky, so the script launches up to {tries} times.")
    if version := launch_of(case).ptxas:
        summary.append(f"It needs ptxas {version}, which the program chose in place of Triton's own.")
    real = real_tensors(case)
    state = "patterns" if not real else "included" if next(iter(real.values())).fill == "embedded" else "left out"
    names, advice = ", ".join(f"`{name}`" for name in real), None
    needs = "The failure needs" if complete else "There was no time to replace"
    if state == "included":
        summary.append(f"{needs} the real contents of {names}, so the script holds them.")
    elif state == "left out":
        summary.append(f"{needs} the real contents of {names}. They are left out, so the script cannot run.")
        advice = (
            f"Those contents are larger than {EMBEDDED_LIMIT >> 20} MiB, the limit for a bundle."
            if include_data
            else "If you may share those contents, run this again with --include-data."
        )
    seen = (sighting and sighting.grid) or launch_of(kernel_of(suspect.case)).grid
    blame, grids = diagnosis.blame, [seen, launch_of(case).grid]
    tensors = [tensor for tensor in (sighting.tensors if sighting else ()) if tensor.argument in kept]
    number, workarounds = (
        sighting.number if sighting else None,
        [_workaround(cure, case, diagnosis) for cure in diagnosis.cures],
    )
    guilty = diagnosis.guilty_pass.name if diagnosis.guilty_pass else None
    return LaunchRow(number, grids, blame, diagnosis.stage, state, tensors, workarounds, summary, advice, guilty)


def _workaround(cure: Variation, case: KernelCase, diagnosis: Diagnosis) -> WorkaroundRow:
    if cure.place is not Place.ASSEMBLER:
        return as_workaround(cure)
    variables = VARIABLES[: 1 + (int(case.target.arch) >= 100)]
    return WorkaroundRow(dict.fromkeys(variables, str(cure)), "program", source=diagnosis.sources.get(cure))


def pass_diff(guilty: Variation, traced: Trace) -> str | None:
    """What each run of that pass changes."""
    lines = [
        line
        for before, after in itertools.pairwise(traced.inputs)
        if (before.pick or "").partition("#")[0] == guilty.value and before.text and after.text
        for line in difflib.unified_diff(
            before.text.splitlines(), after.text.splitlines(), f"before {guilty.name}", "after", n=2, lineterm=""
        )
    ]
    return "\n".join(lines) or None
