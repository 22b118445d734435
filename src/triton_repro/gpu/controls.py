"""Lists and tries controls: nearby ways to compile a kernel that must not change what it computes."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_repro.gpu.runner import GpuRunner
from triton_repro.lang.ir.lit import pass_name
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, REPEAT, Cost, Place, Variation
from triton_repro.oracle.variations.apply import runner_under, varied
from triton_repro.oracle.variations.knobs import Knob, knobs_of
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request
from triton_repro.system.tasks import Task, in_parallel
from triton_repro.toolchains.assemblers import Assembler, assemblers

PTXAS_SWITCH = "DISABLE_PTXAS_OPT"
LLVM_SWITCH = "DISABLE_LLVM_OPT"

# The later the stage that a switch acts on, the more it tells, so these come first.
_STAGE_SWITCHES = (PTXAS_SWITCH, LLVM_SWITCH)
_TURN_CHECKS_OFF = ("debug", "TRITON_DEBUG", "sanitize_overflow", "launch_cooperative_grid")
_MOST_VARIANTS = 16
_MOST_ASSEMBLERS = 5
_LAUNCHES = 3  # under a control, all of which must be right
_LAUNCHES_IF_FLAKY = 24
# Without these the IR is not ready for the next stage, or is right only by luck. The two halves of the pipeliner's
# plan are of use only with the pipeliner.
_NEEDED_PASS = re.compile(
    r"convert|inlin|lower|rewrite|plan.cta|fence|alloc|resolve|infer|symbol.dce|assign.latenc|schedule.loops|nvvm|llvm"
)
# These shape all that follows, so that leaving them out hides many a bug of another pass.
_BROAD_PASS = re.compile(r"canonicalize|cse|sccp|licm|coalesce$|remove-layout-conversions|accelerate-\w*-?matmul")
# An option or keyword, and the pass that it steers. If both mend a launch, they point at each other.
_STEERED_PASSES = {
    "num_stages": "pipeline",
    "flatten": "fuse-nested-loops",
    "warp_specialize": "warp-spec",
    "loop_unroll_factor": "loop-unroll",
}

Tried = dict[Variation, Outcome]


def nearby(case: KernelCase) -> list[Variation]:
    """List the controls that change one switch or option. The first values of all knobs come before any second."""
    knobs = [knob for knob in knobs_of(case, Failure(Kind.DEVICE, STAGE)) if _is_a_control(knob, case)]
    knobs.sort(key=_stage_rank)
    turns = itertools.zip_longest(*([knob.at(value) for value in _values(knob)] for knob in knobs))
    controls = [control for turn in turns for control in turn if control]
    return controls[:_MOST_VARIANTS]


def _is_a_control(knob: Knob, case: KernelCase) -> bool:
    if knob.cost is not Cost.SPEED or knob.place is Place.DECORATOR or knob.name in _TURN_CHECKS_OFF:
        return False
    if knob.place is Place.OPTION and knob.name in dict(case.arguments):  # it would change that argument too
        return False
    return knob.name != "num_stages" or bool(re.search(r"\b(for|while)\b", case.source))


def _stage_rank(knob: Knob) -> int:
    return _STAGE_SWITCHES.index(knob.name) if knob.name in _STAGE_SWITCHES else len(_STAGE_SWITCHES)


def _values(knob: Knob) -> Sequence[object]:
    """List the values to try. One warp has no other to race with, and one stage no pipeline, so those tell most."""
    if (knob.sets or knob.name) == "num_stages":
        return [stages for stages in (1, 2) if stages != knob.value]
    if knob.name != "num_warps":
        return knob.others
    counts = dict.fromkeys([*knob.others[:1], 1, *knob.others])
    return [count for count in counts if count != knob.value]


def switches(case: KernelCase) -> list[Variation]:
    """List the nearby controls that a script can switch to between two launches."""
    return list(dict.fromkeys(filter(None, map(as_switch, nearby(case)))))


def as_switch(control: Variation) -> Variation | None:
    """Return the control in the form that a script can switch to, or None if there is none."""
    if control.is_a_reference:
        return control
    is_switch = control.value is not None and (control.options or control.environment or control.keywords)
    return control.in_any_kernel if is_switch else None


def other_assemblers(case: KernelCase, runner: GpuRunner) -> dict[Variation, Assembler]:
    """Return a control for each ptxas on this machine. The one in use may be among them, and does no harm."""
    if case.target.backend != "cuda":
        return {}
    found = assemblers(runner.toolchain, runner.triton)[:_MOST_ASSEMBLERS]
    return {assembler_control(assembler): assembler for assembler in found}


def assembler_control(assembler: Assembler) -> Variation:
    return Variation(Place.ASSEMBLER, "ptxas", assembler.version)


def optional_passes(case: KernelCase, runner: GpuRunner) -> list[Variation]:
    """List a control for each pass that changes this kernel and can be left out, in the order of the passes."""
    controls = []
    for before, after in itertools.pairwise(runner.trace(case).inputs):
        if not before.pick or not before.spelling or before.stage == "llir" or before.text == after.text:
            continue
        binding = before.pick.partition("#")[0]
        if _is_optional(binding):
            controls.append(Variation(Place.PASS, pass_name(before.spelling), binding))
    return list(dict.fromkeys(controls))


def _is_optional(binding: str) -> bool:
    function = binding.rpartition(".")[2]
    return "layout_conversions" in function or not _NEEDED_PASS.search(function)


def likeliest_pass(controls: Sequence[Variation]) -> Variation | None:
    """Choose a pass among the controls with which a launch is right. Where several are as likely, name none."""
    passes = [each for each in controls if each.place is Place.PASS]
    narrow = [each for each in passes if not _BROAD_PASS.search(each.name)]
    steered = [_STEERED_PASSES.get(control.sets or control.name) for control in controls]
    confirmed = [each for each in narrow if any(name and name in each.name for name in steered)]
    likely = confirmed or narrow or passes
    return likely[0] if len(likely) == 1 else None


def under(control: Variation, case: KernelCase) -> KernelCase:
    """Return the case as the control compiles it."""
    return case if control == INTERPRETER else varied(case, control.in_any_kernel)


@dataclass(frozen=True)
class ControlTrials:
    """Launches one case under controls.

    For a wrong result, a control passes if it agrees with `against`, or else with the case's own control.
    """

    case: KernelCase
    runner: GpuRunner
    timeout: float
    against: Path | None = None

    def try_one(self, control: Variation) -> Outcome:
        case = with_launch(self.case, control=REPEAT) if self.against else self.case
        trial = under(control, case)
        compiled = self.runner.compile(trial, is_a_guess=control.place is Place.OPTION)
        if not compiled.passed:
            return compiled
        repeat = _LAUNCHES_IF_FLAKY if is_flaky(self.case) else _LAUNCHES
        return self.runner.launch(trial, Request(self.timeout, repeat=repeat), self.against)

    def try_each(self, controls: Sequence[Variation]) -> Tried:
        outcomes = in_parallel(self.try_one, controls, self.runner.processes)
        return dict(zip(controls, outcomes, strict=True))

    def try_further(self, tried: Tried) -> Tried:
        """Try the other assemblers, and then leave out each pass, unless ptxas or LLVM makes the difference."""
        listing_passes = None
        if not is_settled_by_a_stage(self.case, tried):
            listing_passes = Task(optional_passes, self.case, self.runner)
        more = self.try_each(list(other_assemblers(self.case, self.runner)))
        if listing_passes and (is_flaky(self.case) or not working(more)):
            more |= self.try_each(listing_passes.result())
        return more

    def working_release(self, context: Context) -> Variation | None:
        """Return the nearest cached release with which the launch is right."""
        request = Request(self.timeout, repeat=_LAUNCHES)
        for release in NearbyReleases(self.runner, context).nearest():
            with contextlib.suppress(BrokenToolchain):
                if runner_under(release, self.runner, context).run(self.case, request).passed:
                    return release
        return None


def is_a_stage_switch(control: Variation) -> bool:
    """Return whether it turns off the optimiser of ptxas or of LLVM."""
    return control.name in _STAGE_SWITCHES


def is_flaky(case: KernelCase) -> bool:
    """Return whether its launches do not all end alike."""
    return launch_of(case).tries > 1


def is_settled_by_a_stage(case: KernelCase, tried: Mapping[Variation, Outcome]) -> bool:
    """Return whether the optimiser of ptxas or LLVM makes the difference. Slower code hides any flaky failure."""
    return not is_flaky(case) and any(map(is_a_stage_switch, working(tried)))


def working(tried: Mapping[Variation, Outcome]) -> list[Variation]:
    return [control for control, outcome in tried.items() if outcome.passed]


def working_passes(tried: Mapping[Variation, Outcome]) -> list[Variation]:
    return [control for control in working(tried) if control.place is Place.PASS]


def in_order_of_use(case: KernelCase, tried: Mapping[Variation, Outcome]) -> list[Variation]:
    """List the controls that work. The first is the one to reduce with: the case's own, or the one that says most."""
    likeliest = likeliest_pass(working(tried))
    # Of the passes, only the likeliest is kept, unless that leaves no control at all.
    controls = [control for control in working(tried) if control.place is not Place.PASS or control == likeliest]
    controls = controls or working(tried)
    controls.sort(key=lambda control: (control != likeliest, is_flaky(case) and is_a_stage_switch(control)))
    own = launch_of(case).control
    if own is None or own == REPEAT:
        return controls
    if own not in map(as_switch, controls):
        controls.append(own)
    return sorted(controls, key=lambda control: as_switch(control) != own)
