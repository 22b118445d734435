"""A Lead is something in one launch that may be why a program's check fails. It is a fact, and no proof of a cause."""

import enum
from dataclasses import dataclass


class LeadKind(str, enum.Enum):
    """What was seen, the strongest kind first. Each comment names the fields of Lead that the kind uses."""

    WRAPS = "wraps"  # a 32-bit offset into `tensor`
    TRIAL_RUNS = "trial runs"  # of an autotuner, each of which changes `tensor` further
    NOT_ASSOCIATIVE = "not associative"  # the combining function `name`
    NOT_COMMUTATIVE = "not commutative"  # the same, in a reduction
    NO_STRIDE = "no stride"  # `tensor` has `strides`, and the kernel is not told the stride `count`
    WRITES_OUTSIDE = "writes outside"  # the view `tensor`, by `count` elements; negative is before its start
    READS_OUTSIDE = "reads outside"  # the same
    NOT_FINITE = "not finite"  # the line makes `name`, NaN or infinity, and that reaches `tensor`
    UNWRITTEN = "unwritten"  # `count` of the `total` elements of `tensor`
    STOPS_SHORT = "stops short"  # the last program ends `count` elements before the end of `tensor`
    CAST = "cast"  # of a float that the integer type `name` cannot hold
    NARROW_SUM = "narrow sum"  # an accumulator of the type `name`
    TF32 = "tf32"  # a dot that rounds its float32 inputs, with the relative `error`
    ATOMIC_ORDER = "atomic order"  # the kernel uses what an atomic returns, or exchanges
    FLOAT_ATOMICS = "float atomics"  # floats are added to `tensor` in any order

    @property
    def is_rounding(self) -> bool:
        """Return whether it explains a small difference. A large one may still be the compiler's."""
        return self in (LeadKind.NARROW_SUM, LeadKind.TF32, LeadKind.FLOAT_ATOMICS)

    @property
    def is_weak(self) -> bool:
        """Return whether sound kernels often have it too."""
        return self.is_rounding or self is LeadKind.ATOMIC_ORDER

    @property
    def is_about_combining(self) -> bool:
        """Return whether a scan's or a reduction's function gives another result in another order."""
        return self in (LeadKind.NOT_ASSOCIATIVE, LeadKind.NOT_COMMUTATIVE)


@dataclass(frozen=True)
class Lead:
    """In an Audit, `line` counts in the case's source. `leads_of` makes it a line of `file`, and adds the kernel."""

    kind: LeadKind
    line: int | None = None
    kernel: str = ""
    file: str | None = None
    tensor: str | None = None  # the kernel's parameter
    name: str | None = None
    count: int = 0
    total: int = 0
    strides: tuple[int, ...] = ()
    error: float = 0.0


@dataclass(frozen=True)
class TrialRuns:
    """An autotuner has tried its configs on the very tensors of a launch, with no hook of the user's in between."""

    restored: tuple[str, ...]  # the parameters in its `reset_to_zero` and `restore_value`
    lines_above: int  # from the kernel's `def` up to the autotuner's decorator
