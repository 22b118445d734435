"""Helpers for Python's syntax trees."""

from __future__ import annotations

import ast


def statements(node: ast.AST) -> list[ast.stmt]:
    """Return `node`, if it is a statement, and the statements in its blocks, in the order of the source."""
    found = [node] if isinstance(node, ast.stmt) else []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            found += statements(child)
    return found
