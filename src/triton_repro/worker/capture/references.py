"""Rewrites the global names in a function so that they refer into a standalone module."""

from __future__ import annotations

import ast
import contextlib
import enum
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

_STANDARD_MODULES = {"builtins", "collections", "dataclasses", "enum", "functools", "math", "operator", "typing"}


class Unspellable(Exception):
    """The value cannot be written as source that needs only Triton."""


class Speller(Protocol):
    gaps: list[str]

    def spell(self, value: Any) -> str: ...

    def spell_global(self, name: str, value: Any, scope: dict[str, Any]) -> str: ...


def is_portable(module: str) -> bool:
    return module.partition(".")[0] in ("triton", *_STANDARD_MODULES)


def bound_names(node: ast.AST) -> set[str]:
    names = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            names.add(inner.arg)
        elif isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
    return names


class Resolver(ast.NodeTransformer):
    def __init__(self, speller: Speller, owner: Any, local_names: set[str]) -> None:
        self._speller = speller
        self._locals = local_names
        self._globals = getattr(owner, "__globals__", None) or vars(sys.modules[owner.__module__])
        self._closure = {}
        for name, cell in zip(
            getattr(getattr(owner, "__code__", None), "co_freevars", ()), getattr(owner, "__closure__", None) or ()
        ):
            with contextlib.suppress(ValueError):  # not assigned yet
                self._closure[name] = cell.cell_contents

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._resolve(node, []) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        attributes: list[str] = []
        while isinstance(root, ast.Attribute):
            attributes.insert(0, root.attr)
            root = root.value
        if isinstance(root, ast.Name):
            return self._resolve(root, attributes) or node
        return self.generic_visit(node)

    def _resolve(self, root: ast.Name, attributes: list[str]) -> ast.expr | None:
        scope = self._closure if root.id in self._closure else self._globals
        if root.id in self._locals or root.id not in scope:
            return None
        value, rest = scope[root.id], attributes
        while rest and _is_namespace(value) and hasattr(value, rest[0]):
            value, rest = getattr(value, rest[0]), rest[1:]
        try:
            text = (
                self._speller.spell_global(root.id, value, scope) if rest is attributes else self._speller.spell(value)
            )
        except Unspellable as reason:
            self._speller.gaps.append(f"`{'.'.join([root.id, *attributes])}`: {reason}")
            return None
        if text == root.id and rest is attributes:
            return None
        return ast.parse(".".join([f"({text})", *rest]), mode="eval").body


def _is_namespace(value: Any) -> bool:
    """Something of the user's or a library's that only groups names. Triton's modules are spelled as written."""
    if isinstance(value, ModuleType):
        return not is_portable(value.__name__)
    if isinstance(value, type):
        special = issubclass(value, (enum.Enum, tuple)) or hasattr(value, "__triton_aggregate__")
        return not special and not is_portable(value.__module__)
    return isinstance(value, SimpleNamespace)
