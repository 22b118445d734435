"""A control is a nearby way to compile under which the original passes.

A reduced kernel must pass under it too. Otherwise it could be invalid in a way that the bug hides,
and would mislead a bisect.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from triton_repro.case import KernelCase, pairs
from triton_repro.errors import BrokenToolchain
from triton_repro.failure import Failure, Kind
from triton_repro.inputs.finding import Finding
from triton_repro.oracle.prober import Prober
from triton_repro.targets import parse_target
from triton_repro.toolchains.releases import Releases

_TARGETS = {"cuda": ("cuda:80", "cuda:90"), "hip": ("hip:gfx942", "cuda:90")}


@dataclass(frozen=True)
class Control:
    description: str
    change: Callable[[KernelCase], KernelCase]
    prober: Prober

    def passes(self, case: KernelCase) -> bool:
        return self.prober.submit(self.change(case)).outcome().passed


def find_control(case: KernelCase, finding: Finding, prober: Prober, stack: contextlib.ExitStack) -> Control | None:
    """Tries options and targets, then releases in the cache. Nothing is fetched. `stack` closes what this opens."""
    if finding.failure.kind is Kind.HANG:
        return None  # each try could take the whole timeout
    changes = _changes(case, finding.failure)
    nearby = [Control(text, change, prober) for text, change in changes if change(case) != case]
    return _first_to_pass(nearby, case) or _first_to_pass(list(_other_releases(finding, prober, stack)), case)


def _first_to_pass(controls: list[Control], case: KernelCase) -> Control | None:
    probes = [control.prober.submit(control.change(case)) for control in controls]
    try:
        for control, probe in zip(controls, probes, strict=True):
            with contextlib.suppress(BrokenToolchain):
                if probe.outcome().passed:
                    return control
        return None
    finally:
        for probe in reversed(probes):
            probe.cancel()


def _other_releases(finding: Finding, prober: Prober, stack: contextlib.ExitStack) -> Iterator[Control]:
    """The newest has any fix, and the oldest is from before most regressions."""
    if finding.failure.stage == "frontend":
        return  # a kernel that the front end refuses is not legal to begin with
    releases = Releases(finding.toolchain.python)
    cached = [version for version in releases.cached() if str(version) != finding.triton.version]
    for version in dict.fromkeys([*cached[-1:], *cached[:1]]):
        other = stack.enter_context(Prober(releases.toolchain(version), limits=prober.limits))
        yield Control(f"Triton {version}", lambda case: case, other)


def _changes(case: KernelCase, failure: Failure) -> Iterator[tuple[str, Callable[[KernelCase], KernelCase]]]:
    if failure.stage == "frontend":
        return
    yield "no loop options, num_stages=1", lambda case: _with_option(_plain_loops(case), "num_stages", 1)
    for warps in (4, 8) if dict(case.options).get("num_warps", "4") != "4" else (8,):
        yield f"num_warps={warps}", partial(_with_option, name="num_warps", value=warps)
    for name in _TARGETS.get(case.target.backend, ()):
        yield f"target {name}", partial(replace, target=parse_target(name))


def _with_option(case: KernelCase, name: str, value: int) -> KernelCase:
    return replace(case, options=pairs({**dict(case.options), name: str(value)}))


def _plain_loops(case: KernelCase) -> KernelCase:
    if "tl.range(" not in case.source:
        return case
    tree = ast.parse(case.source)
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "tl.range":
            node.iter.keywords = [keyword for keyword in node.iter.keywords if keyword.arg == "step"]
    return replace(case, source=ast.unparse(tree))
