"""Finds and removes the promises that a kernel makes to the compiler, such as `tl.multiple_of`."""

import ast
import re
from dataclasses import replace

from triton_repro.lang.python.editing import Span, splice
from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import KernelCase
from triton_repro.model.python_text import parse_module

_HINTS = ("multiple_of", "max_contiguous", "max_constancy", "assume")
_CALL_OF_A_HINT = re.compile(rf"\b({'|'.join(_HINTS)})\(")


def has_hints(case: KernelCase) -> bool:
    return bool(_CALL_OF_A_HINT.search(case.source))


def without_hints(case: KernelCase) -> KernelCase:
    """Remove every hint, and keep the numbers of the lines: tl.multiple_of(x, 8) → x;  tl.assume(n > 0) → pass"""
    while edit := _first_removal(case.source):
        case = replace(case, source=splice(case.source, [edit]))
    return case


def _first_removal(source: str) -> tuple[Span, str] | None:
    """Return the edit that removes one hint. Hints may be nested, so they go one at a time."""
    for node in ast.walk(parse_module(source)):
        call = node.value if isinstance(node, ast.Expr) else node
        if not (isinstance(call, ast.Call) and call.args and called_name(call) in _HINTS):
            continue
        span = Span.of(call)
        line_breaks = "\n" * ((call.end_lineno or call.lineno) - call.lineno)
        if isinstance(node, ast.Expr) and not line_breaks:
            return span, "pass"
        return span, f"({ast.unparse(call.args[0])}{line_breaks})"
    return None
