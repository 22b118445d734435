"""Fills in the manifest's `launch`. It names no path, and no line that was reduced away."""

import enum
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.gpu.tensors import EMBEDDED_LIMIT, real_tensors
from triton_repro.gpu.wording import describe_diagnosis
from triton_repro.lang.python.editing import statement_line
from triton_repro.model.case import KernelCase, kernel_of, launch_of
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import TensorArgument
from triton_repro.model.manifest import LaunchRow, WorkaroundRow
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.variations.knobs import as_workaround
from triton_repro.toolchains.assemblers import VARIABLES

PTX_FILE = "kernel.ptx"

_LONGEST_QUOTE = 80
_INDUCTORS_MODULES = "torch._inductor."
_BLACKWELL = 100  # from this architecture on, Triton has a second ptxas, with a variable of its own


class DataState(str, enum.Enum):
    """What has become of the contents of the user's tensors."""

    PATTERNS = "patterns"
    INCLUDED = "included"
    LEFT_OUT = "left out"


class Times(NamedTuple):
    """How long the original launch takes."""

    as_it_is: float
    under_the_control: float


@dataclass(frozen=True)
class ReducedLaunch:
    case: KernelCase  # sealed; its origins lead to the lines that `diagnosis` counts
    diagnosis: Diagnosis
    suspect: Suspect  # as it was confirmed
    is_complete: bool
    may_include_data: bool
    pass_diff: str | None
    launch: DiagnosedLaunch
    times: Mapping[Variation, Times] = field(default_factory=dict)  # under each pass that a workaround leaves out
    has_ptx: bool = False  # in the bundle: the diagnosis's assembler is right with it

    @property
    def data(self) -> DataState:
        real = real_tensors(self.case).values()
        if not real:
            return DataState.PATTERNS
        return DataState.INCLUDED if all(buffer.fill == "embedded" for buffer in real) else DataState.LEFT_OUT


def launch_row(reduced: ReducedLaunch) -> LaunchRow:
    diagnosis = reduced.diagnosis
    sighting = reduced.suspect.sighting
    return LaunchRow(
        number=sighting.number if sighting else None,
        grid=[_grid_in_the_program(reduced.suspect), launch_of(reduced.case).grid],
        blame=diagnosis.blame.value,
        stage=diagnosis.stage.value if diagnosis.stage else None,
        data=reduced.data.value,
        tensors=_tensors_that_are_left(reduced),
        workarounds=[_workaround(control, reduced) for control in _usable_workarounds(diagnosis, reduced.suspect)],
        summary=list(_sentences(reduced)),
        advice=_advice_on_data(reduced),
        pass_name=diagnosis.likeliest_pass.name if diagnosis.likeliest_pass else None,
        pass_diff=reduced.pass_diff,
        leads=reduced.launch.leads,
        checked=reduced.launch.checked,
        total=reduced.launch.total,
    )


def _usable_workarounds(diagnosis: Diagnosis, suspect: Suspect) -> list[Variation]:
    """Leave out what the user cannot change. Inductor compiles its own copy of a kernel, and writes some itself."""
    if diagnosis.is_generated:
        return [control for control in diagnosis.workarounds if control.place in (Place.ENVIRONMENT, Place.ASSEMBLER)]
    is_a_copy = (suspect.module or "").startswith(_INDUCTORS_MODULES)
    return [control for control in diagnosis.workarounds if not (is_a_copy and control.place is Place.PASS)]


def _grid_in_the_program(suspect: Suspect) -> tuple[int, ...]:
    if suspect.sighting and suspect.sighting.grid:
        return suspect.sighting.grid
    return launch_of(kernel_of(suspect.case)).grid


def _tensors_that_are_left(reduced: ReducedLaunch) -> list[TensorArgument]:
    sighting = reduced.suspect.sighting
    if sighting is None:
        return []
    arguments = dict(reduced.case.arguments)
    return [tensor for tensor in sighting.tensors if tensor.argument in arguments]


def _workaround(control: Variation, reduced: ReducedLaunch) -> WorkaroundRow:
    if control.place is Place.PASS:
        return msgspec.structs.replace(as_workaround(control), caution=_describe_cost(reduced.times.get(control)))
    if control.place is not Place.ASSEMBLER:
        return as_workaround(control)
    variables = VARIABLES[:2] if int(reduced.case.target.arch) >= _BLACKWELL else VARIABLES[:1]
    change = dict.fromkeys(variables, str(control))
    return WorkaroundRow(change, "program", source=reduced.diagnosis.sources.get(control))


def _describe_cost(times: Times | None) -> str:
    """Word what follows "This"."""
    if times is None:
        return "may make the kernel much slower; its cost could not be measured"
    before, after = (f"{seconds * 1e6:,.1f} µs" for seconds in times)
    ratio = times.under_the_control / times.as_it_is
    return f"made the launch take {ratio:.2f} times as long: {after} in place of {before}"


def _sentences(reduced: ReducedLaunch) -> Iterator[str]:
    launch = launch_of(reduced.case)
    yield from describe_diagnosis(reduced.diagnosis, functools.partial(_quote_line, reduced.case))
    if sighting := reduced.suspect.sighting:
        yield f"In the program, it was launch {sighting.number} of this kernel."
    if launch.tries > 1:
        yield f"It is flaky, so the script launches up to {launch.tries} times."
    if launch.ptxas:
        yield f"It needs ptxas {launch.ptxas}, which the program chose in place of Triton's own."
    if reduced.data is not DataState.PATTERNS:
        yield _describe_real_data(reduced)
    if reduced.has_ptx:
        yield f"This report is for NVIDIA; the bundle has that PTX as `{PTX_FILE}`."


def _quote_line(case: KernelCase, original_line: int) -> str | None:
    """Name a line of the original by quoting what is left of it, if anything is."""
    lines = [line for line, place in case.origins.items() if place.line == original_line]
    if not lines:
        return None
    text = case.source.split("\n")[statement_line(case.source, lines[-1]) - 1].strip()
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"At `{text}`" if text else None


def _describe_real_data(reduced: ReducedLaunch) -> str:
    reason = "The failure needs" if reduced.is_complete else "There was no time to replace"
    names = ", ".join(f"`{name}`" for name in real_tensors(reduced.case))
    if reduced.data is DataState.INCLUDED:
        return f"{reason} the real contents of {names}, so the script holds them."
    return f"{reason} the real contents of {names}. They are left out, so the script cannot run."


def _advice_on_data(reduced: ReducedLaunch) -> str | None:
    if reduced.data is not DataState.LEFT_OUT:
        return None
    if reduced.may_include_data:
        return f"Those contents are larger than {EMBEDDED_LIMIT >> 20} MiB, the limit for a bundle."
    return "If you may share those contents, run this again with --include-data."
