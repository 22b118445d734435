"""The pass that writes out what is known at compile time."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from triton_repro.lang.python.size import count_tokens
from triton_repro.lang.python.syntax import expression, names_in, text
from triton_repro.model.python_text import literal_value
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.types import Constant


def fold_constants(kernel: Kernel) -> Iterator[Edit]:
    """Write out what is known at compile time, and remove the branches that it rules out.

    BLOCK // 2 → 32
    p.dtype.element_ty → tl.float32
    if HAS_BIAS: f(x) else: g(x) → f(x)
    """
    pending: list[ast.AST] = [statement for function in kernel.functions for statement in function.body]
    pending.reverse()
    while pending:
        node = pending.pop()
        value = kernel.types.get(node)
        if isinstance(node, ast.If | ast.IfExp) and (truth := _truth(kernel, node.test)) is not None:
            taken = node.body if truth else node.orelse
            yield swap(node, taken)
            pending += reversed(taken) if isinstance(taken, list) else [taken]
        elif isinstance(value, Constant) and count_tokens(value.text) <= count_tokens(text(node)):
            if value.text != text(node) and not _is_written_out(node, value):
                yield swap(node, expression(value.text, node))
        else:
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_written_out(node: ast.AST, value: Constant) -> bool:
    if text(node) == value.text.replace("tl.", "gl."):
        return True
    return not names_in(node) and not isinstance(node, ast.BinOp)


def _truth(kernel: Kernel, test: ast.expr) -> bool | None:
    """Return whether a test is true, or None if that is not known at compile time."""
    value = kernel.types.get(test)
    if not isinstance(value, Constant):
        return None
    try:
        return bool(literal_value(value.text))
    except ValueError:
        return None
