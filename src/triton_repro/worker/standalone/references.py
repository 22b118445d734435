"""Rewrites the global names in a function so that they refer into a standalone module."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import inspect
from types import ModuleType, SimpleNamespace
from typing import Any

from ..shared import compat
from . import patches
from .writer import CannotWriteAsSource, Scope, SourceWriter, expression, is_portable


def bound_names(node: ast.AST) -> set[str]:
    """Return the names that a function binds, its parameters included."""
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


def scope_of(function: Any) -> Scope:
    """Return the globals of a plain function, and the variables of its closure."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            scope[name] = cell.cell_contents
    return scope


class Resolver(ast.NodeTransformer):
    """Replaces each name from `scope` with source for its value. What it cannot replace becomes a gap."""

    def __init__(self, writer: SourceWriter, scope: Scope, local_names: set[str], *, in_kernel: bool = False) -> None:
        self._writer = writer
        self._scope = scope
        self._locals = local_names
        self._in_kernel = in_kernel

    def within(self, function: ast.AST) -> Resolver:
        """Return a resolver for a function that is defined in this one's scope."""
        return Resolver(self._writer, self._scope, self._locals | bound_names(function))

    def visit(self, node: Any) -> Any:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            self._writer.gaps.append(f"`{ast.unparse(node)}` keeps state between calls")
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or "."]
            self._writer.gaps += [f"it needs the module {name}" for name in modules if not is_portable(name)]
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._resolve(node.id, []) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        attributes: list[str] = []
        while isinstance(root, ast.Attribute):
            attributes.insert(0, root.attr)
            root = root.value
        if isinstance(root, ast.Name) and isinstance(node.ctx, ast.Load):
            return self._resolve(root.id, attributes) or node
        return self.generic_visit(node)

    def _resolve(self, root: str, attributes: list[str]) -> ast.expr | None:
        """Return what takes the place of `root.a.b`, or None if that stays as it is."""
        if root in self._locals or root not in self._scope:
            return None
        value, taken = _look_up(self._scope[root], attributes)
        try:
            if not taken:
                text = self._writer.global_source(root, value, self._scope)
            elif self._in_kernel:
                text = self._writer.source_in_kernel(attributes[taken - 1], value)
            else:
                text = self._writer.to_source(value)
        except CannotWriteAsSource as reason:
            self._writer.gaps.append(f"`{'.'.join([root, *attributes])}`: {reason}")
            return None
        if text == root and not taken:
            return None
        node = expression(".".join([f"({text})", *attributes[taken:]]))
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and inner.id in self._locals:
                inner.id = self._writer.alias(inner.id)
        return node


def _look_up(value: Any, attributes: list[str]) -> tuple[Any, int]:
    """Follow the attributes that the copy will not have. Return the value reached, and how many that took."""
    taken = 0
    while count := _steps_into(value, attributes[taken:]):
        value = functools.reduce(getattr, attributes[taken : taken + count], value)
        taken += count
    return value, taken


def _steps_into(value: Any, attributes: list[str]) -> int:
    if not attributes:
        return 0
    if isinstance(value, ModuleType) and is_portable(value.__name__):
        return _steps_to_a_patch(value, attributes)
    return 1 if _is_missing_from_the_copy(value, attributes[0]) else 0


def _steps_to_a_patch(module: Any, attributes: list[str]) -> int:
    """Count the attributes up to one that the program has replaced. With none, the name is kept as written."""
    for count, name in enumerate(attributes, 1):
        if not isinstance(module, ModuleType):
            break
        if patches.is_patched(module, name):
            return count
        module = getattr(module, name, None)
    return 0


def _is_missing_from_the_copy(value: Any, name: str) -> bool:
    """Tell whether `value` only holds the attribute `name`, so that the copy needs the attribute and not `value`."""
    if isinstance(value, ModuleType):
        return hasattr(value, name)
    if isinstance(value, enum.Enum):
        return name in ("name", "value")
    if isinstance(value, type):
        is_kept = issubclass(value, tuple) or compat.is_aggregate(value) or is_portable(value.__module__)
        return not is_kept and hasattr(value, name) and not inspect.ismethod(getattr(value, name))
    is_wrapper = name == "fn" and not compat.is_jit(value)  # an autotuner, say
    only_groups = is_wrapper or isinstance(value, SimpleNamespace) or not is_portable(type(value).__module__)
    return only_groups and name in getattr(value, "__dict__", ())
