"""Nearby ways to compile a kernel that must not change what it computes."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from triton_repro.gpu.runner import GpuRunner
from triton_repro.lang.ir.lit import pass_name
from triton_repro.model.case import KernelCase, with_launch
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, REPEAT, Cost, Place, Variation
from triton_repro.oracle.variations.apply import runner_under, varied
from triton_repro.oracle.variations.knobs import Knob, knobs_of
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request, Runner
from triton_repro.system.tasks import in_parallel
from triton_repro.toolchains.assemblers import Assembler, assemblers

# The later the stage that a switch acts on, the more it tells, so these come first.
STAGE_SWITCHES = {"DISABLE_PTXAS_OPT": "ptxas", "DISABLE_LLVM_OPT": "LLVM"}
_TURN_CHECKS_OFF = ("debug", "TRITON_DEBUG", "sanitize_overflow", "launch_cooperative_grid")
_MOST_VARIANTS = 16
_MOST_ASSEMBLERS = 5
# Without these the IR is not ready for the next stage, or is right only by luck. The two halves of the pipeliner's
# plan stand and fall with the pipeliner.
_NEEDED = re.compile(
    r"convert|inlin|lower|rewrite|plan.cta|fence|alloc|resolve|infer|symbol.dce|assign.latenc|schedule.loops|nvvm|llvm"
)
# These shape all that follows, so that their absence hides many a bug of another pass.
_BROAD = re.compile(r"canonicalize|cse|sccp|licm|coalesce$|remove-layout-conversions|accelerate-\w*-?matmul")


def nearby(case: KernelCase) -> list[Variation]:
    """Every knob gets its first value before any gets its second."""
    stages, has_loops = list(STAGE_SWITCHES), re.search(r"\b(for|while)\b", case.source)
    ranked = [
        ((turn, stages.index(knob.name) if knob.name in stages else len(stages)), knob.at(value))
        for knob in knobs_of(case, Failure(Kind.DEVICE, STAGE))
        if knob.cost is Cost.SPEED and knob.name not in _TURN_CHECKS_OFF and (has_loops or knob.name != "num_stages")
        if knob.place is not Place.DECORATOR
        for turn, value in enumerate(_values(knob))
    ]
    return [control for _, control in sorted(ranked, key=lambda pair: pair[0])[:_MOST_VARIANTS]]


def switches(case: KernelCase) -> list[Variation]:
    return list(dict.fromkeys(filter(None, map(as_switch, nearby(case)))))


def other_assemblers(case: KernelCase, runner: GpuRunner) -> dict[Variation, Assembler]:
    """The one in use may be among them, and is harmless."""
    found = assemblers(runner.toolchain, runner.triton) if case.target.backend == "cuda" else []
    return {Variation(Place.ASSEMBLER, "ptxas", each.version): each for each in found[:_MOST_ASSEMBLERS]}


def optional_passes(case: KernelCase, runner: GpuRunner) -> list[Variation]:
    """Those that change this kernel, in their order."""
    found = (
        Variation(Place.PASS, pass_name(before.spelling), before.pick.partition("#")[0])
        for before, after in itertools.pairwise(runner.trace(case).inputs)
        if before.pick and before.spelling and before.stage != "llir" and before.text != after.text
    )
    return [each for each in dict.fromkeys(found) if _is_optional(each.value.rpartition(".")[2])]


def _is_optional(binding: str) -> bool:
    return "layout_conversions" in binding or not _NEEDED.search(binding)


def guilty_pass(passes: Sequence[Variation]) -> Variation | None:
    """Of those without which it is right. Where several have the same claim, none is named."""
    claims = [each for each in passes if not _BROAD.search(each.name)] or passes
    return claims[0] if len(claims) == 1 else None


def as_switch(control: Variation) -> Variation | None:
    """The same, where a script can do it between two launches."""
    if control.is_a_reference:
        return control
    is_switch = control.value is not None and (control.options or control.environment or control.keywords)
    return control.in_any_kernel if is_switch else None


def under(control: Variation, case: KernelCase) -> KernelCase:
    return case if control == INTERPRETER else varied(case, control.in_any_kernel)


def try_each(
    controls: Sequence[Variation], case: KernelCase, runner: GpuRunner, timeout: float, against: Path | None = None
) -> dict[Variation, Outcome]:
    """For a wrong result, those pass that agree with the case's own control, or else with an audit's results."""

    def outcome(control: Variation) -> Outcome:
        trial = under(control, with_launch(case, control=REPEAT) if against else case)
        compiled = runner.compile(trial, is_a_guess=control.place is Place.OPTION)
        return runner.launch(trial, Request(timeout, repeat=3), against) if compiled.passed else compiled

    return dict(zip(controls, in_parallel(outcome, controls, runner.processes), strict=True))


def working(tried: dict[Variation, Outcome]) -> list[Variation]:
    return [control for control, outcome in tried.items() if outcome.passed]


def working_release(case: KernelCase, runner: Runner, context: Context, timeout: float) -> Iterator[Variation]:
    for release in NearbyReleases(runner, context).nearest():
        with contextlib.suppress(BrokenToolchain):
            if runner_under(release, runner, context).run(case, Request(timeout, repeat=3)).passed:
                yield release


def _values(knob: Knob) -> Sequence[object]:
    """One warp cannot race with another, so that tells more than half as many do."""
    if knob.name != "num_warps":
        return knob.others
    return [count for count in dict.fromkeys([*knob.others[:1], 1, *knob.others]) if count != knob.value]
