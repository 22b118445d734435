"""Which assignments each statement of a function depends on."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable

from triton_repro.lang.python.syntax import blocks, descendants, header, names_in

Definition = ast.stmt | ast.arg
Scope = dict[str, frozenset[Definition]]  # for each variable, the definitions that may have set it


@functools.lru_cache(1 << 14)
def reads(statement: ast.stmt) -> tuple[ast.Name, ...]:
    """Return the names that a statement reads, without those in its blocks."""
    parts = header(statement)
    loops = (node for part in parts for node in descendants(part) if isinstance(node, ast.comprehension))
    loop_variables = {name.id for loop in loops for name in names_in(loop.target)}
    updated = statement.target if isinstance(statement, ast.AugAssign) else None
    names = (name for part in parts for name in names_in(part) if name.id not in loop_variables)
    return tuple(name for name in names if isinstance(name.ctx, ast.Load) or name is updated)


@functools.lru_cache(1 << 14)
def writes(statement: ast.stmt) -> tuple[str, ...]:
    """Return the variables that a statement sets, without those in its blocks."""
    return tuple(name.id for part in header(statement) for name in names_in(part) if isinstance(name.ctx, ast.Store))


class Flow:
    """The reaching definitions of one function, and where each of its statements stands."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.function = function
        self.scope: dict[ast.stmt, Scope] = {}  # the definitions that may reach each statement, in source order
        self.parent: dict[ast.stmt, ast.stmt] = {}
        self.block: dict[ast.stmt, list[ast.stmt]] = {}
        arguments = (node for node in descendants(function.args) if isinstance(node, ast.arg))
        self._walk(function, function.body, {argument.arg: frozenset([argument]) for argument in arguments})

    def _walk(self, parent: ast.stmt, block: list[ast.stmt], scope: Scope) -> Scope:
        """Record the statements of a block that starts with `scope`, and return the scope at its end."""
        for statement in block:
            self.parent[statement] = parent
            self.block[statement] = block
            self.scope[statement] = scope
            if isinstance(statement, ast.For | ast.While):
                scope = self._walk_loop(statement, scope)
                continue
            scope = _after_header(statement, scope)
            if isinstance(statement, ast.If):
                after_body = self._walk(statement, statement.body, scope)
                scope = _either(after_body, self._walk(statement, statement.orelse, scope))
            else:
                for nested in blocks(statement):
                    scope = self._walk(statement, nested, scope)
        return scope

    def _walk_loop(self, loop: ast.For | ast.While, before: Scope) -> Scope:
        written = self._walk(loop, loop.body, {})
        # Only a variable that exists before the loop is carried round it.
        carried = {name: definitions for name, definitions in written.items() if name in before}
        inside = _after_header(loop, _either(before, carried))
        if isinstance(loop, ast.While):  # its test runs again after each turn
            self.scope[loop] = inside
        return _either(before, self._walk(loop, loop.body, inside))

    def definitions(self, statement: ast.stmt, name: str) -> frozenset[Definition]:
        """Return the definitions whose value `name` may have at `statement`."""
        return self.scope[statement].get(name, frozenset())

    def means_the_same(self, node: ast.expr, here: ast.stmt, there: ast.stmt) -> bool:
        """Say whether each variable in `node` has the same definitions at two statements."""
        if here is there:
            return True
        return all(self.definitions(here, name.id) == self.definitions(there, name.id) for name in names_in(node))

    def ancestors(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return the statements around this one, innermost first, without the function."""
        parent = self.parent[statement]
        return [] if parent is self.function else [parent, *self.ancestors(parent)]

    def needed_by(self, roots: Iterable[Definition]) -> set[Definition]:
        """Return the roots, and every statement and parameter without which they cannot run."""
        needed: set[Definition] = set()
        pending = list(roots)
        while pending:
            current = pending.pop()
            if current in needed or current is self.function:
                continue
            needed.add(current)
            if isinstance(current, ast.stmt):
                pending.append(self.parent[current])
                scope = self.scope[current]
                for name in reads(current):
                    pending += scope.get(name.id, ())
        return needed

    def visible(self, statement: ast.stmt) -> Scope:
        """Return the variables that Triton lets `statement` read: those set in its own block or one around it."""
        ancestors = self.ancestors(statement)
        blocks_around = {id(self.block[each]) for each in (statement, *ancestors)}

        def is_visible(definition: Definition) -> bool:
            if isinstance(definition, ast.For):
                return definition in ancestors
            return isinstance(definition, ast.arg) or id(self.block[definition]) in blocks_around

        return {name: found for name, found in self.scope[statement].items() if any(map(is_visible, found))}


def _after_header(statement: ast.stmt, scope: Scope) -> Scope:
    return {**scope, **dict.fromkeys(writes(statement), frozenset([statement]))}


def _either(first: Scope, other: Scope) -> Scope:
    """Return the scope where two paths meet."""
    merged = dict(first)
    for name, definitions in other.items():
        known = merged.get(name)
        if known is None:
            merged[name] = definitions
        elif known is not definitions:
            merged[name] = known | definitions
    return merged


@functools.lru_cache(64)
def flow_of(function: ast.FunctionDef) -> Flow:
    return Flow(function)
