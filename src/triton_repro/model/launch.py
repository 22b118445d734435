"""What a KernelCase needs besides its compile in order to run on a GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.model.codec import Amount, Count, Json, encode
from triton_repro.model.failure import Kind
from triton_repro.model.lead import TrialRuns
from triton_repro.model.variation import REPEAT, Variation

STAGE = "launch"


@dataclass(frozen=True)
class Buffer:
    """One allocation. `fill` names the function of worker/gpu/parts.py that makes its contents."""

    name: str  # b0, b1, ...: an argument points into it with `Pointer('float16', at='b0[3:]')`
    dtype: str  # as torch names it
    count: Count
    fill: str = "zeros"
    details: str = ""  # that function's further arguments, as Python text


@dataclass(frozen=True)
class Launch:
    """The grid and the memory with which a kernel runs."""

    grid: tuple[Count, ...]
    buffers: tuple[Buffer, ...]
    control: Variation | None = None  # for a wrong result: the way to compile that gives the right one
    tries: Count = 1  # launches until we believe that a flaky failure is gone
    ptxas: str | None = None  # the version to use in place of the wheel's
    without: str | None = None  # the binding of a pass to leave out
    tolerance: Amount | None = None  # of floats, where the program's check sees less than the usual one allows

    @property
    def complaint(self) -> str:
        """Return what to say when the outputs differ from the control's."""
        if self.control in (None, REPEAT):
            return "Two launches give different outputs"
        return f"The outputs differ from those with {self.control}"

    def to_json(self) -> Json:
        fields = {name: value for name, value in encode(self).items() if value is not None}
        return {**fields, "control": self.control and self.control.to_json()}


@dataclass(frozen=True)
class TensorArgument:
    """An argument of a real launch, as a view of one of its buffers."""

    argument: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    buffer: str
    offset: int


@dataclass(frozen=True)
class Summary:
    """The statistics of a buffer's real contents."""

    low: float
    high: float
    mean: float
    spread: float


@dataclass(frozen=True)
class RecordedLaunch:
    """A launch as the user's program made it."""

    kind: Kind  # of the failure
    number: int  # among that kernel's launches, counted from 1
    tensors: Sequence[TensorArgument]
    summaries: Mapping[str, Summary]  # by buffer
    passed: bool = False  # the program exited with 0
    grids: Sequence[tuple[int, ...] | None] = ()  # under each of the autotuner's configs, where known
    model_lines: Sequence[tuple[str, int]] = ()  # from which Inductor generated the kernel
    grid: tuple[int, ...] | None = None  # a replay's may be smaller
    trial_runs: TrialRuns | None = None
    is_trial: bool = False  # an autotuner made it, to time a config
    is_whole: bool = True  # the contents of all its buffers were copied
    on_side_stream: bool = False
    gap: float = 0.0  # the greatest relative change of its results under a control, where that was measured

    def renamed(self, new_name: Callable[[str], str]) -> "RecordedLaunch":
        """Return the launch with other names for its arguments."""
        return replace(self, tensors=[replace(tensor, argument=new_name(tensor.argument)) for tensor in self.tensors])
