"""Nearby ways to compile a kernel that must not change what it computes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from triton_repro.case import KernelCase
from triton_repro.errors import BrokenToolchain
from triton_repro.explain.changes import Change, Place
from triton_repro.explain.knobs import Cost, Knob, knobs_of
from triton_repro.explain.workarounds import Workaround
from triton_repro.failure import Failure, Kind
from triton_repro.launch import STAGE, Switch
from triton_repro.launch_script import launch_of
from triton_repro.oracle.launcher import Launcher
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.toolchain import Toolchain

# The later the stage that a switch acts on, the more it tells, so these come first.
STAGE_SWITCHES = {"DISABLE_PTXAS_OPT": "ptxas", "DISABLE_LLVM_OPT": "LLVM"}
_TURN_CHECKS_OFF = ("debug", "TRITON_DEBUG", "sanitize_overflow", "launch_cooperative_grid")
_MOST_VARIANTS = 16
_MOST_PROGRAM_RUNS = 8


@dataclass(frozen=True)
class Control:
    """A way under which the launch is right: a change to the case, or another release."""

    workaround: Workaround | None = None
    release: tuple[str, Toolchain] | None = None

    def __str__(self) -> str:
        if self.workaround is None:
            assert self.release is not None
            return f"Triton {self.release[0]}"
        knob, value = self.workaround.knob, self.workaround.value
        return f"no {knob.sets or knob.name}" if value is None else f"{knob.sets or knob.name}={value}"

    def apply(self, case: KernelCase) -> KernelCase:
        """Also for a reduced kernel, in which a constant may have been folded into the keyword that it sets."""
        if self.workaround is None:
            return case
        knob, value = self.workaround.knob, self.workaround.value
        return (Change(Place.KEYWORD, knob.sets, value) if knob.sets else knob.change(value)).apply(case)

    @property
    def switch(self) -> Switch | None:
        """The same, where a script can do it between two launches."""
        if self.workaround is None or self.workaround.value is None:
            return None
        knob, value = self.workaround.knob, self.workaround.value
        if knob.place is Place.ENVIRONMENT:
            return Switch(environment=((knob.name, value),))
        return Switch(options=((knob.name, repr(value)),)) if knob.place is Place.OPTION else None


def nearby(case: KernelCase) -> list[Control]:
    knobs = [
        knob
        for knob in knobs_of(case, Failure(Kind.DEVICE, STAGE))
        if knob.cost is Cost.SPEED and knob.name not in _TURN_CHECKS_OFF
    ]
    ways = [Workaround(knob, value, None) for knob in knobs for value in knob.others]
    warps = next((knob for knob in knobs if knob.name == "num_warps"), None)
    if warps and 1 not in (warps.value, *warps.others):  # it hides a race between warps
        ways.append(Workaround(warps, 1, None))
    return [Control(way) for way in sorted(ways, key=lambda way: _rank(way.knob, way.value))][:_MOST_VARIANTS]


def _rank(knob: Knob, value: object) -> tuple[int, int]:
    stages = list(STAGE_SWITCHES)
    turn = knob.others.index(value) if value in knob.others else len(knob.others)
    return turn, stages.index(knob.name) if knob.name in stages else len(stages)


def switches_for(cases: Sequence[KernelCase]) -> list[Switch]:
    """Those to try on a whole program that compiled these kernels."""
    controls = [control for case in cases[::-1][:_MOST_VARIANTS] for control in nearby(case)]
    ranked = sorted(
        controls, key=lambda one: _rank(one.workaround.knob, one.workaround.value) if one.workaround else ()
    )
    return list(dict.fromkeys(filter(None, (control.switch for control in ranked))))[:_MOST_PROGRAM_RUNS]


def try_controls(case: KernelCase, launcher: Launcher, timeout: float) -> tuple[list[Control], list[str]]:
    """Those that work, and the names of those that fail.

    For a wrong result, those work that agree with the case's own control, which comes first.
    """
    controls, own = nearby(case), launch_of(case).control
    with ThreadPoolExecutor(launcher.jobs) as threads:
        compiled = list(threads.map(lambda control: launcher.compile(control.apply(case)), controls))
    outcomes = [
        (control, launcher.launch(control.apply(case), timeout=timeout, repeat=3))
        for control, outcome in zip(controls, compiled, strict=True)
        if outcome.passed
    ]
    working = [control for control, outcome in outcomes if outcome.passed]
    failing = [control.workaround.knob.name for control, outcome in outcomes if outcome.failure and control.workaround]
    return sorted(working, key=lambda control: own is not None and control.switch != own), failing


def working_release(case: KernelCase, toolchain: Toolchain, version: str, timeout: float) -> Iterator[Control]:
    """Of the cached releases on either side."""
    releases = Releases(toolchain.python)
    with contextlib.suppress(InvalidVersion):
        ours, cached = Version(Version(version).base_version), releases.cached()
        for other in [*[one for one in cached if one > ours][:1], *[one for one in cached if one < ours][-1:]]:
            with contextlib.suppress(BrokenToolchain), Launcher(releases.toolchain(other), timeout) as launcher:
                if launcher.examine(case, repeat=3).passed:
                    yield Control(release=(str(other), launcher.toolchain))
                    return
