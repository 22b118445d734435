"""What a kind of problem adds to a finished reduction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_repro.model.case import Case
from triton_repro.model.failure import Verdict
from triton_repro.model.manifest import LaunchRow


@dataclass(frozen=True)
class Conclusion:
    case: Case  # the reduced one, as it ships
    original: Case
    control: str | None = None  # what makes both work
    launch: LaunchRow | None = None
    configs: Mapping[int, Verdict] = field(default_factory=dict)  # by index into the autotuner's list
    files: Mapping[str, str] = field(default_factory=dict)  # more for the bundle, by name
    summary: Sequence[str] = ()  # sentences for the reports
    advice: str | None = None  # the next step, where that is not to file an issue
