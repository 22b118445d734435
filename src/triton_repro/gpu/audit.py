"""Looks for a kernel's own flaws, with Triton's interpreter."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.runner import Audit, Flaw, GpuRunner
from triton_repro.lang.python.editing import Span, splice, statement_line, statements_around
from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Kind

ASSERTION = "device-side assert"
_HINT = re.compile(r"\b(multiple_of|max_contiguous|max_constancy|assume)\(")
UNDEFINED = {
    "masked lanes have no value": "loads with a mask and no `other`",
    "divides by zero": "divides by zero",
    "shifts too far": "shifts by more than a value's width",
    "converts a float that does not fit": "converts a float to an integer type that cannot hold it",
}


def audit_of(
    case: KernelCase,
    failure: Failure,
    runner: GpuRunner,
    seconds: float,
    first: tuple[int, ...] = (),
    results: Path | None = None,
) -> Audit:
    """With the flaws that bear on `failure`, each at the line where its statement starts."""
    audit = runner.audit(case, seconds, first, results)
    flaws = [
        replace(flaw, line=statement_line(case.source, flaw.line))
        for flaw in audit.flaws
        if flaw.kind != "assertion" or failure.message == ASSERTION  # without `debug`, none is checked
    ]
    if failure.kind is Kind.HANG and (line := _loop_around(case, audit.stuck)):
        flaws.append(Flaw("loop", line, "the interpreter, too, gets no further than this loop", sure=False))
    return replace(audit, flaws=tuple(flaws))


def explains(audit: Audit, failure: Failure) -> bool:
    """A race spoils results, but is too seldom the cause of a fault or a hang to be taken for it."""
    return any(flaw.sure and (flaw.kind != "race" or failure.kind is Kind.MISMATCH) for flaw in audit.flaws)


def undefined_in(audit: Audit) -> str | None:
    """What the kernel does that may leave its results undefined. Masked lanes that reach no result do not."""
    hazards = audit.hazards - ({"masked lanes have no value"} if audit.steady else set())
    return next((text for hazard, text in UNDEFINED.items() if hazard in hazards), None)


def depends_on_order(case: KernelCase) -> bool:
    """What an atomic returns, and what an exchange leaves, depend on which thread comes first."""
    nodes = list(ast.walk(ast.parse(case.source)))
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
    atomics = [node for node in nodes if called_name(node).startswith("atomic_")]
    return any(node not in unused or called_name(node) in ("atomic_xchg", "atomic_cas") for node in atomics)


def is_a_witness(audit: Audit, case: KernelCase) -> bool:
    """Whether the results that it left are a reference for the GPU's. It makes no use of hints, true or false."""
    is_defined = not audit.hazards & (UNDEFINED.keys() - {"masked lanes have no value"})
    is_flawed = any(flaw.kind not in ("hint", "alignment") for flaw in audit.flaws)
    is_faithful = not (audit.inexact or audit.misled or audit.gave_up or is_flawed)
    return audit.steady is not None and is_defined and is_faithful and not depends_on_order(case)


def place_of(case: KernelCase, line: int) -> str | None:
    place = case.origins.get(line)
    return f"{os.path.basename(place.file)}, line {place.line}" if place else None


def has_hints(case: KernelCase) -> bool:
    return bool(_HINT.search(case.source))


def without_hints(case: KernelCase) -> KernelCase:
    """tl.multiple_of(x, 8) → x;  tl.assume(n > 0) → pass"""
    for node in ast.walk(ast.parse(case.source)):
        call = node.value if isinstance(node, ast.Expr) else node
        if isinstance(call, ast.Call) and call.args and _HINT.search(f"{ast.unparse(call.func)}(".rpartition(".")[2]):
            breaks = "\n" * ((call.end_lineno or 0) - call.lineno)
            plain = f"({ast.unparse(call.args[0])}{breaks})" if call is node else "pass"
            return without_hints(replace(case, source=splice(case.source, [(Span.of(call), plain)])))
    return case


def _loop_around(case: KernelCase, lines: Sequence[int]) -> int | None:
    """The outermost `while`, else the outermost loop: which inner one the clock stops in is chance."""
    loops = [
        each for line in lines for each in statements_around(case.source, line) if isinstance(each, ast.While | ast.For)
    ]
    return min(loops, key=lambda loop: isinstance(loop, ast.For)).lineno if loops else None
