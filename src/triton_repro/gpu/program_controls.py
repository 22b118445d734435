"""Controls for a whole program. A run is dear, so the first two each change much at once.

One turns the optimisers off, and the other changes layouts and matrix instructions.
"""

import re
from dataclasses import dataclass

from triton_repro.model.variation import Place, Variation
from triton_repro.worker.protocol.settings import ControlSpec

EVERY_KERNEL = ""

_OPTIMISING_PASSES = (
    "combine|reorder_broadcast|loop_unroll|loop_aware_cse|licm|fuse_nested_loops|optimize_thread_locality|"
    "optimize_dot_operands|optimize_accumulator_init|optimize_epilogue|assign_latencies|schedule_loops|pipeline|"
    "prefetch|reorder_instructions|pingpong"
)


@dataclass(frozen=True)
class ProgramControl:
    """worker/protocol/settings.py explains the fields."""

    name: str  # follows "with" in a sentence
    environment: tuple[tuple[str, str], ...] = ()
    options: tuple[tuple[str, object], ...] = ()
    passes: str | None = None
    other_warps: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> ControlSpec:
        return {
            "environment": dict(self.environment),
            "options": dict(self.options),
            "passes": self.passes,
            "other_warps": self.other_warps,
        }


NO_OPTIMISERS = ProgramControl(
    "the optimisers of Triton, LLVM and ptxas off",
    environment=(("DISABLE_LLVM_OPT", "1"), ("DISABLE_PTXAS_OPT", "1")),
    passes=_OPTIMISING_PASSES,
)
# Each thread then holds single elements, so what the compiler knows or is told of their neighbours goes unused.
OTHER_LAYOUTS = ProgramControl(
    "other layouts and matrix instructions",
    environment=(("DISABLE_MMA_V3", "1"), ("DISABLE_MMA_V5", "1")),
    passes="add_coalesce$",
    other_warps=True,
)
BROAD_CONTROLS = (NO_OPTIMISERS, OTHER_LAYOUTS)
NO_TF32 = ProgramControl("TRITON_F32_DEFAULT=ieee", environment=(("TRITON_F32_DEFAULT", "ieee"),))


def for_the_program(control: Variation) -> ProgramControl | None:
    """Return a launch's control in the form that a program can run under, or None if it has none."""
    if control.place is Place.PASS:
        return ProgramControl(str(control), passes=f"^{re.escape(control.value)}$")
    if control.value is None:
        return None
    if control.place is Place.OPTION:
        return ProgramControl(str(control), options=((control.name, control.value),))
    if control.place is Place.ENVIRONMENT:
        return ProgramControl(str(control), environment=control.environment)
    return None
