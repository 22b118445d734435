"""How one run of a Case ended, and what that says about a problem."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from triton_repro.model.case import Target
from triton_repro.model.failure import Failure, PassRun, PassTiming, Verdict
from triton_repro.model.targets import device_for, smallest_device_for
from triton_repro.worker.shared.limits import Excess, excess

# A lean build of Triton prints this and exits, in place of each function that it does not have.
LEFT_OUT_NOTICE = "the compile reached a pass that the lean build leaves out"


@dataclass(frozen=True)
class Raised:
    """One exception of a chain."""

    types: Sequence[str]  # its class and the bases of that
    text: str
    frames: Sequence[tuple[str, str, str | None]] = ()  # inside Triton, innermost first: function, place and code

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.types[0], " ".join(self.text.split())]))


@dataclass(frozen=True)
class Dump:
    """The IR before a pass or, with no binding, after a run of passes or before a stage that takes text."""

    stage: str
    binding: str | None
    is_mlir: bool
    text: str | None = ""  # empty if it is the same as before; None past the allowance


@dataclass(frozen=True)
class Resources:
    """What a compiled kernel asks of the GPU."""

    shared: int | None = None  # bytes
    num_warps: int | None = None
    tmem_size: int | None = None  # columns
    matrix_instructions: Sequence[str] | None = None  # the kinds in its assembly, where that was read
    registers: int | None = None  # of each thread, where they may be too many

    def excess(self, target: Target) -> Excess | None:
        """Return what the kernel needs more of than the target has, or None if it fits."""
        return excess(vars(self), vars(device_for(target)), target.warp_size)

    def doubt_about_fit(self, target: Target) -> str | None:
        """Say why we cannot tell whether the kernel fits. Return None if we can."""
        if device_for(target).is_known:
            return None
        smallest = smallest_device_for(target)
        if smallest and not excess(vars(self), vars(smallest), target.warp_size):
            return None
        return (
            f"it compiles, but may not fit: it needs {self.shared or 0:,} bytes of shared memory, "
            f"and the limits of {target} are not known"
        )


@dataclass(frozen=True)
class Facts:
    """What a run saw on its way. A Request asks for the costly ones."""

    cpu_seconds: float = 0.0
    timed_out: bool = False
    ended: Literal["compiled", "stopped", "known"] | None = None  # None if it did not end as planned
    language: str = "TRITON"
    stages: Sequence[str] = ()  # all of the back end's
    stage: str | None = None  # the last that began
    step: PassRun | None = None  # the pass that was running
    steps: Sequence[PassRun] = ()
    laps: Sequence[PassTiming] = ()
    dumps: Sequence[Dump] = ()
    types: Sequence[Sequence[object]] = ()  # rows of worker/shared/expression_types.py
    ir: str | None = None
    ir_digest: str | None = None
    resources: Resources | None = None  # once the back end knows them
    measures: Mapping[str, int | float | str | None] = field(default_factory=dict)
    # For each measure that is missing: what the tool that reads it said.
    tool_refusals: Mapping[str, str | None] = field(default_factory=dict)
    # The flags that ptxas or LLVM was seen to get, by stage.
    tool_flags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exception: Sequence[Raised] = ()  # outermost first
    failed_at: tuple[str, int] | None = None  # a function of the case, and a line in it
    unreadable: tuple[int | None, str] | None = None  # for IR that does not parse: the line and the reason
    errors: Sequence[str] = ()  # of IR: each that MLIR reported, with all its lines
    copy_is_faulty: bool = False  # the lines that we wrote around a kernel failed, before any compile
    wrong_rate: float = 0.0  # the share of launches with a wrong result
    extents: tuple[int, ...] = ()  # how far a launch reaches into each buffer, where that is known


@dataclass(frozen=True)
class Outcome:
    """It passed, it failed, or the machine kept us from knowing."""

    failure: Failure | None = None
    unknown: str | None = None  # the reason
    facts: Facts = field(default=Facts(), compare=False, repr=False)
    remark: str = ""  # what was measured, or how several runs went
    bare_reason: str | None = field(default=None, compare=False)  # `unknown`, with no word of the case

    @classmethod
    def no_answer(cls, reason: str, quoted: object = None) -> "Outcome":
        """Return an unknown outcome. `reason` is in our own words; `quoted` is in another's, and may show the case."""
        return cls(unknown=reason if quoted is None else f"{reason}: {quoted}", bare_reason=reason)

    @property
    def passed(self) -> bool:
        return self.failure is None and self.unknown is None


@dataclass(frozen=True)
class Answer:
    """A verdict, with the outcome that it rests on."""

    verdict: Verdict
    outcome: Outcome
    tries: int = 1  # how many runs it took
    replaces_a_crash: bool = False  # a crash was looked for, and a clear error message came

    @property
    def is_a_refusal(self) -> bool:
        """Return whether, in place of the failure, the compiler turned the kernel down on purpose."""
        failure = self.outcome.failure
        return (
            self.verdict is Verdict.OTHER and failure is not None and (failure.is_deliberate or self.replaces_a_crash)
        )

    @property
    def is_a_crash(self) -> bool:
        return self.outcome.failure is not None and self.outcome.failure.is_fatal


class Subject(str, enum.Enum):
    """Which program ran."""

    ORIGINAL = "original"  # the user's own kernel
    REDUCED = "reduced"
    IR = "ir"  # the front end and the passes before it did not run


@dataclass(frozen=True)
class Evidence:
    """What ran on one toolchain, and how it ended. All that is said of a release or a commit comes from this."""

    subject: Subject
    answer: Answer
    of_original: Answer | None = None  # where the original ran too
    success: str = "every stage compiled"  # what passing means for this case
    answer_is_of_original: bool = False  # the original ran in place of the bundle's case

    @property
    def original_stands_in(self) -> bool:
        """Return whether the original decides, because the reduced kernel met a second bug that it does not."""
        original = self.of_original and self.of_original.verdict
        return self.answer.verdict is Verdict.OTHER and original in (Verdict.SAME, Verdict.OK)

    @property
    def decisive(self) -> Answer:
        """Return the answer that counts for this toolchain."""
        return self.of_original if self.of_original and self.original_stands_in else self.answer
