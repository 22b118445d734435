"""The table of the kinds of problem: how each is compared and worded, and what reducing it must respect."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from triton_repro.model import identity, words
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.launch import STAGE
from triton_repro.model.words import Words


class Keep(enum.Flag):
    """What a reduction must leave in a kernel, since the problem depends on it."""

    NOTHING = 0
    SIZES = enum.auto()  # and options: it matters how much the kernel does
    STORES = enum.auto()
    MASKS = enum.auto()


@dataclass(frozen=True)
class KindInfo:
    describe: Callable[[Failure, float | None], Words]  # it takes the timeout too
    compare: Callable[[Failure, Failure], Verdict]  # for failures of any two toolchains
    is_same: Callable[[Failure, Failure], bool] | None = None  # a stricter rule for failures of one toolchain
    keep: Keep = Keep.NOTHING
    # Showing it costs so little that it can be sampled, tried under controls and verified at each step.
    is_quick: bool = True
    # It is a property of a kernel that compiles. Two kernels that have it are two problems.
    is_a_property: bool = False
    # Its goal settles noise by a majority, so one bad run among many proves nothing.
    repeats_its_own_runs: bool = False
    # A reduced kernel's IR shows it too. IR does not carry over to another Triton, or to a launch.
    shows_in_ir: bool = True
    # Changes of options and releases explain it. A launch is explained by its own controls.
    is_explained_by_variations: bool = True
    # For a problem that never ends: for how many timeouts its script must run.
    hang_timeouts: float = 0.0


_CRASH = KindInfo(words.describe_crash, identity.compare_by_name, identity.is_same_by_address)
_MEMORY_FAULT = KindInfo(words.describe_crash, identity.compare_memory_faults, identity.is_same_memory_fault)
_LAUNCH = KindInfo(
    words.describe_launch,
    identity.compare_by_name,
    identity.is_same_by_address,
    keep=Keep.STORES | Keep.MASKS,
    is_quick=False,
    shows_in_ir=False,
    is_explained_by_variations=False,
)
_LAUNCH_HANG = replace(_LAUNCH, hang_timeouts=2.0)

KINDS: Mapping[Kind, KindInfo] = {
    **dict.fromkeys(identity.CRASH_KINDS, _CRASH),
    Kind.FRONTEND: replace(_CRASH, describe=words.describe_front_end_error),
    Kind.HANG: KindInfo(
        words.describe_hang,
        identity.compare_hangs,
        keep=Keep.SIZES | Keep.STORES,
        is_quick=False,
        hang_timeouts=1.25,  # the CPU time of one compile varies from run to run
    ),
    Kind.RESOURCES: KindInfo(words.describe_limit, identity.compare_limits, is_a_property=True, shows_in_ir=False),
    Kind.CONDITION: KindInfo(
        words.describe_condition, identity.compare_conditions, is_a_property=True, shows_in_ir=False
    ),
    Kind.TEST: KindInfo(words.describe_test, identity.compare_tests, repeats_its_own_runs=True),
    Kind.DEVICE: _LAUNCH,
    Kind.MISMATCH: _LAUNCH,
}


def kind_of(failure: Failure) -> KindInfo:
    """Look a failure up. A hang at launch and a memory fault have rows of their own."""
    if failure.kind is Kind.HANG and failure.stage == STAGE:
        return _LAUNCH_HANG
    if identity.is_memory_fault(failure):
        return _MEMORY_FAULT
    return KINDS[failure.kind]


def words_for(failure: Failure, timeout: float | None = None) -> Words:
    """Word a failure. Only the details of a hang need the timeout."""
    return kind_of(failure).describe(failure, timeout)


def compare(wanted: Failure, seen: Failure) -> Verdict:
    """Compare failures of any two toolchains. Both need their symbols, and the answer may be UNKNOWN."""
    return kind_of(wanted).compare(wanted, seen)


def is_same(wanted: Failure, seen: Failure) -> bool:
    """Compare two failures of one toolchain. That needs no symbols, and leaves no doubt."""
    kind = kind_of(wanted)
    if kind.is_same:
        return kind.is_same(wanted, seen)
    return kind.compare(wanted, seen) is Verdict.SAME


def min_hang_seconds(failure: Failure, timeout: float) -> float:
    """Return how many seconds `repro.py` must run to count as a hang, or 0 if this is not a hang."""
    multiple = kind_of(failure).hang_timeouts
    return multiple * timeout if multiple else 0.0  # the timeout may be infinite
