"""A Case that is known to fail, with where it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure
from triton_repro.model.launch import RecordedLaunch
from triton_repro.model.toolchain import Toolchain, TritonInfo


@dataclass(frozen=True)
class OriginalFailure:
    """What was seen of a compile that did not finish in the user's program."""

    failure: Failure  # its stage is `frontend` or only `later`, and it has no pass or stack
    output: str  # the end of all that the program printed
    earlier: Sequence[Suspect] = ()  # what its process had compiled before


@dataclass(frozen=True)
class Suspect:
    """A compile that may be the failure. Only a probe can tell."""

    case: Case
    kernel: str | None
    module: str | None = None  # where the kernel was defined
    config: Mapping[str, str] | None = None  # the autotuner's config, as Python text by name
    configs: Sequence[Mapping[str, str]] = ()  # all of that autotuner's
    notes: Sequence[str] = ()  # for the user, about how the input was read
    gaps: Sequence[str] = ()  # what the kernel refers to and the Case lacks
    fallback: Suspect | None = None  # the same compile from its IR, for when the gaps matter
    sighting: RecordedLaunch | None = None  # of a launch that the program made
    caveats: Sequence[str] = ()  # what a reader of the bundle must know too; they quote nothing of the user's
    in_program: OriginalFailure | None = None  # how this compile ended there
    derived: Sequence[str] = ()  # the arguments and options that heuristics compute, which a caller cannot pass
    read_by_heuristics: Sequence[str] | None = None  # the arguments that they may read; None if that is unknown
    tuned: Sequence[str] = ()  # those that the autotuner passes from its Config
    config_arguments: Sequence[Mapping[str, str] | None] = ()  # for each config, the derived values, where known
    condition: Failure | None = None  # the `--when` of the bundle that it comes from
    not_run: Sequence[str] = ()  # the parts of its input that were left out, which may hold a failure


@dataclass(frozen=True)
class Finding:
    """A suspect that a probe has seen fail, and the Triton on which it did."""

    suspect: Suspect
    failure: Failure
    toolchain: Toolchain
    triton: TritonInfo
    timeout: float
    rate: float = 1.0  # the share of compiles that fail
    others: Sequence[tuple[int, Suspect, Failure]] = ()  # the program's other distinct failures, by --pick number

    @property
    def case(self) -> Case:
        return self.suspect.case
