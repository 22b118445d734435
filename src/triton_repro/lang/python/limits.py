"""How large a kernel may be."""

from __future__ import annotations

import ast
import re
import sys

from triton_repro.model.errors import ReproError
from triton_repro.model.python_text import parse_module

SIZE_LIMIT = 2 << 20
NESTING_LIMIT = 1000  # Triton's own front end runs out of stack at about a third of this
_FRAMES_PER_LEVEL = 6
_DOTTED_PARTS = re.compile(r"(?:\.[\s\\]*\w+[\s\\]*)+")


def admit(source: str) -> None:
    """Raise ReproError for source past a limit, and make sure that Python has enough stack for any other."""
    advice = "Reduce its IR instead: `repro dump` writes it, and `repro shrink` takes such a file."
    if len(source) > SIZE_LIMIT:
        raise ReproError(f"The kernel and its helpers exceed the limit of {SIZE_LIMIT >> 20} MiB of source.\n{advice}")
    sys.setrecursionlimit(max(sys.getrecursionlimit(), NESTING_LIMIT * _FRAMES_PER_LEVEL))
    if _nesting(source) > NESTING_LIMIT:
        raise ReproError(
            f"The kernel nests more than {NESTING_LIMIT:,} levels deep, which is the limit.\n"
            "Split its longest expression into several statements."
        )


def has_an_endless_name(source: str) -> bool:
    """Say whether a dotted name is past the limit. In an import, Python's parser takes quadratic time for one."""
    return any(found[0].count(".") > NESTING_LIMIT for found in _DOTTED_PARTS.finditer(source))


def _nesting(source: str) -> float:
    """Return the depth of the syntax tree, which is infinite if Python cannot parse it for its size."""
    if has_an_endless_name(source):
        return float("inf")
    try:
        level: list[ast.AST] = [parse_module(source)]
    except (RecursionError, MemoryError):
        return float("inf")
    depth = 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth
