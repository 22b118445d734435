"""The expressions of a kernel, with what it costs to compute each, and what is at hand where it stands."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from triton_repro.lang.python.flow import Definition, Flow, reads
from triton_repro.lang.python.syntax import descendants, header, is_key_call, names_in, operands
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.types import Constant, Tensor, Type


@dataclass(frozen=True, eq=False)
class Value:
    """One expression that is computed at run time."""

    node: ast.expr
    parent: ast.AST
    statement: ast.stmt
    flow: Flow
    type: Type | None
    cost: int  # the nodes in it, and in all that it depends on
    key_calls: frozenset[ast.AST]  # among those nodes; see `is_key_call`


class Values:
    """All the values of one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._types = _variable_types(kernel)
        self._needs: dict[Definition, frozenset[Definition]] = {}
        self._variables: dict[ast.stmt, list[tuple[str, Type]]] = {}
        found = [
            self._value(node, parent, statement, flow)
            for flow, statement in kernel.statements()
            for node, parent in self._expressions(statement)
        ]
        self.by_node: dict[ast.AST, Value] = {value.node: value for value in found}
        self.costliest_first = sorted(found, key=lambda value: -value.cost)

    def tensors(self) -> Iterator[tuple[Value, Tensor]]:
        """Yield the tensors and scalars with their types, costliest first."""
        return ((value, value.type) for value in self.costliest_first if isinstance(value.type, Tensor))

    def type_of(self, definition: Definition, name: str) -> Type | None:
        """Return the type that a definition gives to a variable, if anything reads it."""
        return self._types.get((definition, name))

    def variables(self, at: Value) -> list[tuple[str, Type]]:
        """Return the variables that could be read where `at` stands, cheapest first."""
        if at.statement not in self._variables:
            self._variables[at.statement] = self._find_variables(at.flow, at.statement)
        return self._variables[at.statement]

    def sources(self, value: Value) -> Iterator[Value]:
        """Yield what `value` is computed from, nearest first, as far as it means the same where `value` stands."""
        pending = collections.deque([value])
        seen = {value}
        while pending:
            for node in _direct_sources(pending.popleft()):
                source = self.by_node.get(node)
                if source is None or source in seen:
                    continue
                seen.add(source)
                pending.append(source)
                if value.flow.means_the_same(source.node, source.statement, value.statement):
                    yield source

    def _expressions(self, statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.AST]]:
        """Yield each expression of a statement that another could replace, with its parent."""
        tops = [getattr(statement, field, None) for field in ("value", "test", "iter")]
        pending: list[tuple[ast.expr, ast.AST]] = [(top, statement) for top in tops if top]
        while pending:
            node, parent = pending.pop()
            if self._is_known_at_compile_time(node):
                continue
            if not isinstance(parent, ast.Expr | ast.For):
                yield node, parent
            pending += [(operand, node) for operand in reversed(operands(node))]

    def _is_known_at_compile_time(self, node: ast.expr) -> bool:
        """Say whether `node` is a constant, or only names a module or a function of Triton's."""
        kind = self.kernel.types.get(node)
        if isinstance(kind, Constant) or isinstance(node, ast.Constant):
            return True
        if kind is not None or not isinstance(node, ast.Name | ast.Attribute):
            return False
        names = names_in(node)
        return bool(names) and all(name.id in ("tl", "gl", "triton") for name in names)

    def _value(self, node: ast.expr, parent: ast.AST, statement: ast.stmt, flow: Flow) -> Value:
        roots = {definition for name in names_in(node) for definition in flow.definitions(statement, name.id)}
        weights = [_weight(definition) for definition in self._needed_by(flow, roots)]
        cost = len(descendants(node)) + sum(weight.cost for weight in weights)
        key_calls = _key_calls(node).union(*(weight.key_calls for weight in weights))
        return Value(node, parent, statement, flow, self.kernel.types.get(node), cost, key_calls)

    def _needed_by(self, flow: Flow, roots: Iterable[Definition]) -> set[Definition]:
        """Return what `flow.needed_by` does, from answers that are kept for each root."""
        needed: set[Definition] = set()
        for root in roots:
            if root not in self._needs:
                self._needs[root] = frozenset(flow.needed_by([root]))
            needed |= self._needs[root]
        return needed

    def _find_variables(self, flow: Flow, statement: ast.stmt) -> list[tuple[str, Type]]:
        found = []
        costs = {}
        for name, definitions in flow.visible(statement).items():
            known = {self.type_of(definition, name) for definition in definitions} - {None}
            if len(known) == 1 and (kind := known.pop()) and not isinstance(kind, Constant):
                found.append((name, kind))
                costs[name] = sum(_weight(definition).cost for definition in self._needed_by(flow, definitions))
        return sorted(found, key=lambda variable: costs[variable[0]])


@functools.lru_cache(2)
def values_of(kernel: Kernel) -> Values:
    """Return the values of a kernel. Its passes share them."""
    return Values(kernel)


def _variable_types(kernel: Kernel) -> dict[tuple[Definition, str], Type]:
    """Return the type that each definition gives its variable, which is the type that its readers saw."""
    types: dict[tuple[Definition, str], Type] = {}
    for flow, statement in kernel.statements():
        for name in reads(statement):
            if kind := kernel.types.get(name):
                types.update({(definition, name.id): kind for definition in flow.definitions(statement, name.id)})
    return types


def _direct_sources(value: Value) -> list[ast.expr]:
    """Return the operands of a value or, for a variable with only one definition, what was assigned to it."""
    if not isinstance(value.node, ast.Name):
        return operands(value.node)
    definitions = value.flow.definitions(value.statement, value.node.id)
    if len(definitions) > 1:
        return []
    return [definition.value for definition in definitions if isinstance(definition, ast.Assign)]


def _key_calls(node: ast.AST) -> frozenset[ast.AST]:
    return frozenset(filter(is_key_call, descendants(node)))


class _Weight(NamedTuple):
    """What one definition adds to each Value that depends on it."""

    cost: int
    key_calls: frozenset[ast.AST]


@functools.lru_cache(1 << 12)
def _weight(definition: Definition) -> _Weight:
    parts = header(definition) if isinstance(definition, ast.stmt) else []
    cost = 1 + sum(len(descendants(part)) for part in parts)
    return _Weight(cost, frozenset().union(*map(_key_calls, parts)))
