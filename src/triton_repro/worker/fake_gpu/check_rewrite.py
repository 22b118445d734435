"""Rewrites a syntax tree so that a failing `assert`, or a `raise` or an exit under an `if`, first asks to go on.

A check that is plainly about shapes is left alone, so that it stops the program as it would on a GPU.
"""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

ASK = "__triton_repro_goes_on__"  # the builtin that rewritten code calls
_EXITS = re.compile(r"(?:sys\.|os\._)?exit|quit|pytest\.fail")
_NO_VERDICT = re.compile(r"Stop|Skip|(?:Attribute|Import|Index|Key|NotImplemented|Type)Error|SystemExit(\(0?\))?$")
_LAYOUT = {"shape", "size", "ndim", "dim", "stride", "dtype", "device", "is_contiguous", "is_cuda", "element_size"}
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class _Context(NamedTuple):
    """What stands around a statement."""

    function: ast.AST  # or module
    condition: ast.expr | None = None  # of the nearest `if`, unless an `except` is nearer
    in_while: bool = False

    def inside(self, node: ast.AST) -> _Context:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            return _Context(node)
        if isinstance(node, ast.If):
            return self._replace(condition=node.test)
        if isinstance(node, ast.ExceptHandler):
            return self._replace(condition=None)
        if isinstance(node, ast.While):
            return self._replace(in_while=True)
        return self


def rewrite_checks(module: ast.Module) -> bool:
    """Rewrite the checks in a module, in place. Return whether there were any."""
    return _rewrite_blocks(module, _Context(module))


def _rewrite_blocks(node: ast.AST, context: _Context) -> bool:
    found = False
    for name in _BLOCKS:
        block = getattr(node, name, [])
        for index, statement in enumerate(block):
            test = _test_behind(statement, context)
            if test and not _is_about_layout(test, context.function):
                block[index] = ast.fix_missing_locations(_asking_first(statement))
                found = True
            else:
                found |= _rewrite_blocks(statement, context.inside(statement))
    return found


def _test_behind(statement: ast.AST, context: _Context) -> ast.expr | None:
    """Return the condition that decides whether a check fails, or None if `statement` is no check."""
    if isinstance(statement, ast.Assert):
        return statement.test
    if isinstance(statement, ast.Raise) and statement.exc:
        is_check = _raises_a_verdict(statement.exc, in_while=context.in_while)
    else:
        is_check = not context.in_while and _exits_with_an_error(statement)
    return context.condition if is_check else None


def _asking_first(statement: ast.stmt) -> ast.stmt:
    """Turn `assert x` into `assert x or ASK()`, and any other statement into `if not ASK(): statement`."""
    ask = ast.Call(ast.Name(ASK, ast.Load()), [], [])
    if isinstance(statement, ast.Assert):
        statement.test = ast.copy_location(ast.BoolOp(ast.Or(), [statement.test, ask]), statement.test)
        return statement
    return ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), ask), [statement], []), statement)


def _raises_a_verdict(error: ast.expr, *, in_while: bool) -> bool:
    name = ast.unparse(error.func if isinstance(error, ast.Call) else error)
    if name == "AssertionError":  # pytest turns each `assert` into such a `raise`
        return True
    if in_while:  # it may be the way out of the loop
        return False
    return not _NO_VERDICT.search(ast.unparse(error) if name == "SystemExit" else name)


def _exits_with_an_error(statement: ast.AST) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or not _EXITS.fullmatch(ast.unparse(call.func)):
        return False
    return bool(call.args) and ast.unparse(call.args[0]) not in ("0", "None")


def _is_about_layout(node: ast.AST, function: ast.AST | None = None) -> bool:
    """Tell whether a condition needs no GPU, such as `x.ndim == 2`, or `n % 16 == 0` after `m, n = x.shape`."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", "") in _LAYOUT
    if isinstance(node, ast.Attribute):
        return node.attr in _LAYOUT
    if isinstance(node, ast.Name):
        values = _values_assigned(node.id, function)
        return bool(values) and all(map(_is_about_layout, values))
    parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr) and _names_in(part)]
    return bool(parts) and all(_is_about_layout(part, function) for part in parts)


def _values_assigned(name: str, function: Any) -> list[ast.expr]:
    """Return the right side of each assignment to `name` that stands directly in the body of `function`."""
    assignments = (each for each in getattr(function, "body", ()) if isinstance(each, ast.Assign))
    return [each.value for each in assignments if name in _names_in(each.targets[0])]


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
