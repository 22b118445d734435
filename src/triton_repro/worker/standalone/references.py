"""Rewrites the global names in a function so that they refer into a standalone module."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import inspect
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

from ..shared import compat
from . import patches

_STANDARD_MODULES = {"builtins", "collections", "dataclasses", "enum", "functools", "math", "operator", "typing"}


class Unspellable(Exception):
    """The value cannot be written as source that needs only Triton."""


class Speller(Protocol):
    gaps: list[str]

    def spell(self, value: Any) -> str: ...

    def spell_global(self, name: str, value: Any, scope: dict[str, Any]) -> str: ...

    def spell_in_kernel(self, name: str, value: Any) -> str: ...

    def define_helper(self, text: str) -> str: ...

    def alias(self, name: str) -> str: ...


def is_portable(module: str) -> bool:
    return module.partition(".")[0] in ("triton", *_STANDARD_MODULES)


def bound_names(node: ast.AST) -> set[str]:
    names = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            names.add(inner.arg)
        elif isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
        elif isinstance(inner, ast.alias):
            names.add(inner.asname or inner.name.partition(".")[0])
        elif inner is not node and isinstance(inner, (ast.FunctionDef, ast.ClassDef)):
            names.add(inner.name)
    return names


def scope_of(function: Any) -> dict[str, Any]:
    """The globals of a plain function, under its closure."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            scope[name] = cell.cell_contents
    return scope


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Resolver(ast.NodeTransformer):
    def __init__(self, speller: Speller, scope: dict[str, Any], local_names: set[str], in_kernel: bool = False) -> None:
        self._speller, self._scope, self._locals, self._in_kernel = speller, scope, local_names, in_kernel

    def within(self, function: ast.AST) -> Resolver:
        return Resolver(self._speller, self._scope, self._locals | bound_names(function))

    def visit(self, node: Any) -> Any:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            self._speller.gaps.append(f"`{ast.unparse(node)}` keeps state between calls")
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or "."]
            self._speller.gaps += [f"it needs the module {name}" for name in modules if not is_portable(name)]
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._resolve(node, []) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        attributes: list[str] = []
        while isinstance(root, ast.Attribute):
            attributes.insert(0, root.attr)
            root = root.value
        if isinstance(root, ast.Name) and isinstance(node.ctx, ast.Load):
            return self._resolve(root, attributes) or node
        return self.generic_visit(node)

    def _resolve(self, root: ast.Name, attributes: list[str]) -> ast.expr | None:
        if root.id in self._locals or root.id not in self._scope:
            return None
        value, rest = self._scope[root.id], attributes
        while count := _steps_into(value, rest):
            value, rest = functools.reduce(getattr, rest[:count], value), rest[count:]
        try:
            if rest is attributes:
                text = self._speller.spell_global(root.id, value, self._scope)
            elif self._in_kernel:
                text = self._speller.spell_in_kernel(attributes[-len(rest) - 1], value)
            else:
                text = self._speller.spell(value)
        except Unspellable as reason:
            self._speller.gaps.append(f"`{'.'.join([root.id, *attributes])}`: {reason}")
            return None
        if text == root.id and rest is attributes:
            return None
        node = expression(".".join([f"({text})", *rest]))
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and inner.id in self._locals:
                inner.id = self._speller.alias(inner.id)
        return node


def _steps_into(value: Any, attributes: list[str]) -> int:
    """How many of `attributes` we look up now, because the copy will not have them."""
    if not attributes:
        return 0
    if isinstance(value, ModuleType) and is_portable(value.__name__):  # spelled as written, unless patched
        for count, name in enumerate(attributes, 1):
            if not isinstance(value, ModuleType):
                break
            if patches.is_patched(value, name):
                return count
            value = getattr(value, name, None)
        return 0
    name = attributes[0]
    if isinstance(value, ModuleType):
        return hasattr(value, name)
    if isinstance(value, enum.Enum):
        return name in ("name", "value")
    if isinstance(value, type):
        special = issubclass(value, tuple) or hasattr(value, "__triton_aggregate__") or is_portable(value.__module__)
        return not special and hasattr(value, name) and not inspect.ismethod(getattr(value, name))
    is_wrapper = name == "fn" and not compat.is_jit(value)  # an autotuner, say
    only_groups = is_wrapper or isinstance(value, SimpleNamespace) or not is_portable(type(value).__module__)
    return only_groups and name in getattr(value, "__dict__", ())
