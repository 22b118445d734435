"""What an audit finds, and what follows from it. Nothing here runs a kernel."""

import ast
import enum
from dataclasses import dataclass

from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.lead import Lead
from triton_repro.model.python_text import parse_module

_UPDATE = "writes what it read"  # the worker's name for that hazard


class FlawKind(str, enum.Enum):
    HINT = "hint"
    ALIGNMENT = "alignment"  # of the first access after a false hint
    BOUNDS = "bounds"
    RACE = "race"
    ASSERTION = "assertion"
    LOOP = "loop"

    @property
    def comes_from_a_hint(self) -> bool:
        return self in (FlawKind.HINT, FlawKind.ALIGNMENT)


class Undefined(str, enum.Enum):
    """The hazards that give undefined values, under the worker's names for them."""

    MASKED_LANES = "masked lanes have no value"
    DIVISION = "divides by zero"
    SHIFT = "shifts too far"
    CONVERSION = "converts a float that does not fit"


@dataclass(frozen=True)
class Flaw:
    kind: FlawKind
    line: int
    text: str
    sure: bool


@dataclass(frozen=True)
class TensorUse:
    """How a launch uses one of its tensors. worker/protocol/gpu.py explains the fields."""

    tensor: int
    line: int
    steps: tuple[int, ...] = ()
    is_read: bool = False
    store_line: int | None = None
    last_written: tuple[int, ...] = ()
    written: int | None = None


@dataclass(frozen=True)
class Audit:
    """What Triton's interpreter saw when it ran a launch on the CPU. worker/protocol/gpu.py explains the fields."""

    flaws: tuple[Flaw, ...] = ()
    hazards: frozenset[str] = frozenset()
    programs: int = 0
    of: int = 0
    extents: tuple[int, ...] = ()
    stuck: tuple[int, ...] = ()
    gave_up: str | None = None
    misled: bool = False
    seconds: float = 0.0
    decides: bool = False
    inexact: str | None = None
    steady: bool | None = None  # whether small changes of rounding leave its results alone; None if not tried
    leads: tuple[Lead, ...] = ()
    uses: tuple[TensorUse, ...] = ()
    limits: tuple[int, ...] = ()
    lost_track: str | None = None

    @property
    def is_complete(self) -> bool:
        """Return whether it ran the whole grid, and can be trusted."""
        return 0 < self.programs == self.of and not self.misled

    @property
    def needs_more_time(self) -> bool:
        """Return whether only the clock kept it from the rest of the grid."""
        return self.programs < self.of and not self.flaws and not self.gave_up

    @property
    def undefined(self) -> Undefined | None:
        """Return what the kernel does that may leave its results undefined."""
        for hazard in Undefined:
            reaches_no_result = hazard is Undefined.MASKED_LANES and self.steady
            if hazard.value in self.hazards and not reaches_no_result:
                return hazard
        return None

    @property
    def has_open_order(self) -> bool:
        """Return whether a scan or a reduction gives other results in another order, which a GPU is free to choose."""
        return any(lead.kind.is_about_combining for lead in self.leads)

    def updates_in_place(self, case: KernelCase) -> bool:
        """Return whether what the launch writes may depend on what was there before."""
        return _UPDATE in self.hazards or "atomic_" in case.source

    def explains(self, failure: Failure) -> bool:
        """Return whether it has proved a flaw that can cause `failure`.

        A race spoils results, but is too seldom the cause of a fault or a hang to be taken for it.
        """
        race_counts = failure.kind is Kind.MISMATCH
        return any(flaw.sure and (race_counts or flaw.kind is not FlawKind.RACE) for flaw in self.flaws)


def is_valid_reference(audit: Audit, case: KernelCase) -> bool:
    """Return whether the GPU's results can be compared with those that the audit has left."""
    if audit.steady is None or audit.inexact or audit.misled or audit.gave_up or audit.has_open_order:
        return False
    # The comparison allows for masked lanes.
    if any(hazard.value in audit.hazards for hazard in Undefined if hazard is not Undefined.MASKED_LANES):
        return False
    # The interpreter makes no use of hints, true or false.
    if not all(flaw.kind.comes_from_a_hint for flaw in audit.flaws):
        return False
    return not depends_on_order(case)


def depends_on_order(case: KernelCase) -> bool:
    """Return whether the kernel uses what an atomic returns, or exchanges. Then it matters which thread is first."""
    return bool(order_dependent_lines(case))


def order_dependent_lines(case: KernelCase) -> list[int]:
    """Return the lines of the atomics for which `depends_on_order` holds."""
    nodes = list(ast.walk(parse_module(case.source)))
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
    atomics = [node for node in nodes if isinstance(node, ast.Call) and called_name(node).startswith("atomic_")]
    exchanges = ("atomic_xchg", "atomic_cas")
    return sorted(node.lineno for node in atomics if node not in unused or called_name(node) in exchanges)
