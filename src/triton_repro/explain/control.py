"""A control is a nearby way to compile under which the original passes.

A reduced kernel must pass under it too. Otherwise it could be invalid in a way that the bug hides,
and would mislead a bisect.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from triton_repro.case import KernelCase, pairs
from triton_repro.failure import Failure, Kind
from triton_repro.oracle.prober import Prober
from triton_repro.targets import parse_target

_TARGETS = {"cuda": ("cuda:80", "cuda:90"), "hip": ("hip:gfx942", "cuda:90")}


@dataclass(frozen=True)
class Control:
    description: str
    change: Callable[[KernelCase], KernelCase]
    prober: Prober

    def passes(self, case: KernelCase) -> bool:
        return self.prober.submit(self.change(case)).outcome().passed


def find_control(case: KernelCase, failure: Failure, prober: Prober) -> Control | None:
    if failure.kind is Kind.HANG:
        return None  # each try could take the whole timeout
    nearby = [Control(text, change, prober) for text, change in _changes(case, failure) if change(case) != case]
    probes = [prober.submit(control.change(case)) for control in nearby]
    try:
        for control, probe in zip(nearby, probes, strict=True):
            if probe.outcome().passed:
                return control
    finally:
        for probe in reversed(probes):
            probe.cancel()
    return None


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
    tree = ast.parse(case.source)
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "tl.range":
            node.iter.keywords = [keyword for keyword in node.iter.keywords if keyword.arg == "step"]
    return replace(case, source=ast.unparse(tree))
