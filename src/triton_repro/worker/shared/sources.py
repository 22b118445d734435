"""Reads the source of the program's running code, and finds what its names stand for."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import linecache
from collections.abc import Mapping
from types import CodeType
from typing import Any


def look_up(node: ast.AST, namespace: Mapping[str, Any]) -> Any:
    """Return what a dotted name stands for, or None."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id, vars(builtins).get(node.id))
    if isinstance(node, ast.Attribute) and (owner := look_up(node.value, namespace)) is not None:
        return inspect.getattr_static(owner, node.attr, None)
    return None


@functools.lru_cache(maxsize=64)
def tree_of(path: str) -> ast.Module | None:
    """Parse a file, or return None if that fails."""
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError, RecursionError, Warning):
        return None


def definition_of(code: CodeType) -> ast.AST | None:
    """Return the function, lambda or module that `code` was compiled from."""
    tree = tree_of(code.co_filename)
    if tree is None or not tree.body:
        return None
    if code.co_name == "<module>":
        return tree
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
            first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), first_line) == (code.co_name, code.co_firstlineno):
                return node
    return None
