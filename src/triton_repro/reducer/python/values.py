"""The expressions of a kernel, with what it costs to compute each, and what is at hand where it stands."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from triton_repro.lang.python.flow import Definition, Flow, reads
from triton_repro.lang.python.syntax import descendants, header, is_key_call, names_in, operands
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.types import Constant, Tensor, Type


@dataclass(frozen=True, eq=False)
class Value:
    node: ast.expr
    parent: ast.AST
    statement: ast.stmt
    flow: Flow
    type: Type | None
    cost: int  # the nodes in it, and in all that it depends on
    features: frozenset[ast.AST]  # the calls of note among those


class Values:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._types = _variable_types(kernel)
        self._slices: dict[Definition, frozenset[Definition]] = {}
        found = [
            self._value(node, parent, statement, flow)
            for flow, statement in kernel.statements()
            for node, parent in self._expressions(statement)
        ]
        self.by_node: dict[ast.AST, Value] = {value.node: value for value in found}
        self.costliest_first = sorted(found, key=lambda value: -value.cost)

    def _expressions(self, statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.AST]]:
        """Without constants, and without what only names a function or a module."""
        tops = [getattr(statement, field, None) for field in ("value", "test", "iter")]
        pending: list[tuple[ast.expr, ast.AST]] = [(top, statement) for top in tops if top]
        while pending:
            node, parent = pending.pop()
            is_global = (
                isinstance(node, ast.Name | ast.Attribute)
                and node not in self.kernel.types
                and names_in(node)
                and all(name.id in ("tl", "triton") for name in names_in(node))
            )
            if isinstance(self.kernel.types.get(node), Constant) or isinstance(node, ast.Constant) or is_global:
                continue
            if not isinstance(parent, ast.Expr | ast.For):
                yield node, parent
            pending += [(operand, node) for operand in operands(node)][::-1]

    def _value(self, node: ast.expr, parent: ast.AST, statement: ast.stmt, flow: Flow) -> Value:
        roots = {definition for name in names_in(node) for definition in flow.definitions(statement, name.id)}
        needed = frozenset().union(*(self._slice(flow, root) for root in roots))
        cost = len(descendants(node)) + sum(_weight(each)[0] for each in needed)
        features = _features(node).union(*(_weight(each)[1] for each in needed))
        return Value(node, parent, statement, flow, self.kernel.types.get(node), cost, features)

    def _slice(self, flow: Flow, root: Definition) -> frozenset[Definition]:
        if root not in self._slices:
            self._slices[root] = frozenset(flow.needed_by([root]))
        return self._slices[root]

    def variables(self, at: Value) -> list[tuple[str, Type]]:
        """The variables that could be read where `at` stands, cheapest first."""
        return self._variables(at.flow, at.statement)

    @functools.cache  # noqa: B019 (it lives as long as one program)
    def _variables(self, flow: Flow, statement: ast.stmt) -> list[tuple[str, Type]]:
        found = []
        for name, definitions in flow.visible(statement).items():
            known = {self._types.get((definition, name)) for definition in definitions} - {None}
            if len(known) == 1 and (kind := known.pop()) and not isinstance(kind, Constant):
                needed = frozenset().union(*(self._slice(flow, definition) for definition in definitions))
                found.append((sum(_weight(each)[0] for each in needed), name, kind))
        return [(name, kind) for _, name, kind in sorted(found, key=lambda entry: entry[0])]

    def type_of(self, definition: Definition, name: str) -> Type | None:
        return self._types.get((definition, name))

    def sources(self, value: Value) -> Iterator[Value]:
        """What `value` is computed from, nearest first, as far as it means the same where `value` stands."""
        pending, seen = [value], {value}
        for current in pending:
            nodes = operands(current.node)
            if isinstance(current.node, ast.Name):
                definitions = current.flow.definitions(current.statement, current.node.id)
                nodes = [
                    definition.value
                    for definition in definitions
                    if isinstance(definition, ast.Assign) and len(definitions) == 1
                ]
            for source in filter(None, map(self.by_node.get, nodes)):
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
                    if source.statement is value.statement or self._means_the_same(source, value.statement):
                        yield source

    @staticmethod
    def _means_the_same(value: Value, elsewhere: ast.stmt) -> bool:
        flow = value.flow
        return all(
            flow.definitions(value.statement, n.id) == flow.definitions(elsewhere, n.id) for n in names_in(value.node)
        )

    def tensors(self) -> Iterator[tuple[Value, Tensor]]:
        return ((value, value.type) for value in self.costliest_first if isinstance(value.type, Tensor))


@functools.lru_cache(2)
def values_of(kernel: Kernel) -> Values:
    return Values(kernel)


def _variable_types(kernel: Kernel) -> dict[tuple[Definition, str], Type]:
    """A variable has the type that its readers saw."""
    types: dict[tuple[Definition, str], Type] = {}
    for flow, statement in kernel.statements():
        for name in reads(statement):
            if kind := kernel.types.get(name):
                types.update({(definition, name.id): kind for definition in flow.definitions(statement, name.id)})
    return types


def _features(node: ast.AST) -> frozenset[ast.AST]:
    return frozenset(filter(is_key_call, descendants(node)))


@functools.lru_cache(1 << 12)
def _weight(definition: Definition) -> tuple[int, frozenset[ast.AST]]:
    parts = header(definition) if isinstance(definition, ast.stmt) else []
    return 1 + sum(len(descendants(part)) for part in parts), frozenset().union(*map(_features, parts))
