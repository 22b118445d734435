"""Copies a class with the attributes that it has now, which need not be those that its source gives it."""

from __future__ import annotations

import ast
import enum
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..shared import compat
from . import sources
from .references import Resolver, scope_of
from .writer import SourceWriter, expression, statement

_READ_BY_DATACLASSES = re.compile("ClassVar|InitVar|KW_ONLY")
_UNKNOWN = object()


class ClassCopy:
    def __init__(self, value: Any, writer: SourceWriter) -> None:
        self._value = value
        self._writer = writer
        self._kind = compat.class_as_written(value)
        self.node = sources.class_definition(self._kind)
        self._written = {name for each in self.node.body for name in _names_defined(each)}
        self._methods = {}  # the functions that were written in its body, by name
        for name, member in vars(self._kind).items():
            if function := sources.own_method(self._kind, member):
                self._methods[name] = function

    def rewrite(self) -> None:
        """Change `node` so that it refers only to what the writer defines."""
        scope = dict(getattr(sys.modules.get(self._kind.__module__), "__dict__", {}))
        for function in self._methods.values():
            scope.update(scope_of(function))
        self._rewrite_header(Resolver(self._writer, scope, set()))
        in_the_body = Resolver(self._writer, scope, self._written)
        self.node.body = [self._rewrite_member(each, in_the_body) for each in self.node.body]

    def later_assignments(self) -> Iterator[ast.stmt]:
        """Yield a statement for each attribute that the program has added or replaced since the class was made."""
        written_methods = {each.name for each in self.node.body if isinstance(each, ast.FunctionDef)}
        for name, member in vars(self._kind).items():
            if name in self._methods:
                continue
            is_generated = name.startswith("_") or inspect.isdatadescriptor(member) or isinstance(member, self._value)
            if name in written_methods or not (name in self._written or is_generated):
                yield statement(f"{self.node.name}.{name} = {self._writer.to_source(member)}")

    def _rewrite_header(self, resolver: Resolver) -> None:
        node = self.node
        bases = vars(self._kind).get("__orig_bases__", self._kind.__bases__)
        if len(bases) == len(node.bases) and all(isinstance(base, type) for base in bases):
            node.bases = [expression(self._writer.to_source(base)) for base in bases]
        else:
            node.bases = [resolver.visit(base) for base in node.bases]
        node.keywords = [resolver.visit(keyword) for keyword in node.keywords]
        node.decorator_list = [resolver.visit(decorator) for decorator in node.decorator_list]

    def _rewrite_member(self, node: Any, resolver: Resolver) -> Any:
        if isinstance(node, ast.FunctionDef):
            return self._rewrite_method(node, resolver)
        if isinstance(node, ast.AnnAssign):
            self._quote_annotation(node)
        value = self._present_value(node)
        if value is _UNKNOWN:
            return resolver.visit(node)
        text = self._writer.to_source(value)
        node.value = ast.Constant(None)  # the resolver must see neither the old value nor the new one
        resolver.visit(node)
        node.value = expression(text)
        return node

    def _rewrite_method(self, node: ast.FunctionDef, resolver: Resolver) -> Any:
        function = self._methods.get(node.name)
        if not function or sources.first_line(node) != function.__code__.co_firstlineno:  # a property's setter, say
            return resolver.within(node).visit(node)
        member = vars(self._kind)[node.name]
        is_kernel = False
        if compat.is_jit(member):
            node.body = sources.jit_definition(member).body
            is_kernel = compat.jit_decorator(member)[1] == "jit"
        node.decorator_list = [resolver.visit(each) for each in node.decorator_list]
        self._writer.rewrite_function(node, inspect.signature(function), scope_of(function), in_kernel=is_kernel)
        return node

    def _quote_annotation(self, node: ast.AnnAssign) -> None:
        """Keep an annotation a string if it was one, as under `from __future__ import annotations`."""
        declared = vars(self._kind).get("__annotations__", {}).get("".join(_names_defined(node)))
        if isinstance(declared, str) and not _READ_BY_DATACLASSES.search(declared):
            node.annotation = ast.Constant(declared)

    def _present_value(self, node: Any) -> Any:
        """Return the value that an assignment's target has now, or _UNKNOWN if the assignment must stay as written."""
        names = _names_defined(node)
        is_field = isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call)  # `field(...)` says more
        if not names or not getattr(node, "value", None) or is_field:
            return _UNKNOWN
        members = vars(self._kind)
        value = members.get(names[0], _UNKNOWN) if len(names) == 1 else _UNKNOWN
        if isinstance(self._kind, enum.EnumMeta) and names[0] in members["_member_map_"]:
            has_a_constructor = "__new_member__" in self._methods or "__init__" in self._methods
            value = _UNKNOWN if has_a_constructor else getattr(self._kind, names[0]).value
        return _UNKNOWN if inspect.isdatadescriptor(value) else value


def _names_defined(node: ast.stmt) -> list[str]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", ast.Pass())]
    return [each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
