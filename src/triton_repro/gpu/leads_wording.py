"""Turns a lead into words: what was seen, and then what usually mends it."""

from collections.abc import Callable, Mapping

from triton_repro.model.lead import Lead, LeadKind


def describe_lead(lead: Lead) -> str:
    """Say what was seen, with no place and no final stop."""
    return _WORDS[lead.kind](lead)


def _elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count:,} elements"


def _tensor(lead: Lead) -> str:
    return f"`{lead.tensor}`" if lead.tensor else "memory"


def _outside(verb: str, lead: Lead) -> str:
    side = "before the start of" if lead.count < 0 else "past"
    return f"this {verb} up to {_elements(abs(lead.count))} {side} the view passed as `{lead.tensor}`; check its mask"


def _not_finite(lead: Lead) -> str:
    what = "makes a NaN out of values that are not NaN" if lead.name == "NaN" else "turns finite values into infinity"
    return f"this {what}, and so NaN or infinity is written to {_tensor(lead)}"


def _unwritten(lead: Lead) -> str:
    return (
        f"this launch never writes {lead.count:,} of the {lead.total:,} elements of `{lead.tensor}`; "
        "check the grid, the block size and the mask"
    )


_WORDS: Mapping[LeadKind, Callable[[Lead], str]] = {
    LeadKind.WRAPS: lambda lead: (
        f"a 32-bit offset into `{lead.tensor}` overflows and wraps; "
        "compute it in 64 bits, as in `tl.program_id(0).to(tl.int64)`"
    ),
    LeadKind.TRIAL_RUNS: lambda lead: (
        f"the autotuner's trial runs add up in `{lead.tensor}`; "
        f"give it `reset_to_zero=[{lead.tensor!r}]` or `restore_value=[{lead.tensor!r}]`"
    ),
    LeadKind.NOT_ASSOCIATIVE: lambda lead: (
        f"the combining function `{lead.name}` is not associative on this data, and a GPU groups elements as it likes"
    ),
    LeadKind.NOT_COMMUTATIVE: lambda lead: (
        f"the combining function `{lead.name}` is not commutative on this data, "
        "and a reduction may take elements in any order"
    ),
    LeadKind.NO_STRIDE: lambda lead: (
        f"`{lead.tensor}` is not contiguous: it has strides {lead.strides}, "
        f"and {lead.count} is not passed as a stride; pass its strides, or call `.contiguous()`"
    ),
    LeadKind.WRITES_OUTSIDE: lambda lead: _outside("writes", lead),
    LeadKind.READS_OUTSIDE: lambda lead: _outside("reads", lead),
    LeadKind.NOT_FINITE: _not_finite,
    LeadKind.UNWRITTEN: _unwritten,
    LeadKind.STOPS_SHORT: lambda lead: (
        f"the last program of the grid stops {_elements(lead.count)} before the end of `{lead.tensor}`, "
        "so that end may never be written; check the grid, the block size and the mask"
    ),
    LeadKind.CAST: lambda lead: (
        f"this casts a float that is out of range for {lead.name}, which gives an undefined value; clamp it first"
    ),
    LeadKind.NARROW_SUM: lambda lead: (
        f"this uses a {lead.name} accumulator, so rounding errors add up; accumulate in float32"
    ),
    LeadKind.TF32: lambda lead: (
        f"`tl.dot` rounds its float32 inputs to TF32, for a relative error of about {lead.error:.0e}; "
        'pass `input_precision="ieee"`'
    ),
    LeadKind.ATOMIC_ORDER: lambda _: "the result may depend on the order of atomics, which can differ in each run",
    LeadKind.FLOAT_ATOMICS: lambda lead: (
        f"atomics add floats to {_tensor(lead)} in any order, so the rounding can differ in each run"
    ),
}
