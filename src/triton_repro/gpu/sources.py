"""Which parameters decide a flawed statement's address or condition.

A reduction could keep a stray load on its line and still swap its cause for one of its own, such as a huge new
offset. Holding it to the original's sources prevents that. Names are followed with no regard for order or scope.
"""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import KernelCase

_DECIDED_BY_THEIR_FIRST = re.compile(r"load|store|atomic_\w+|device_assert|assume|multiple_of|max_con\w+")


@dataclass(frozen=True)
class Sources:
    parameters: frozenset[str]
    loaded: frozenset[str]  # the tensors whose contents take part

    def are_kept_by(self, other: Sources) -> bool:
        return other.parameters <= self.parameters and self.loaded <= other.loaded


def sources_of(case: KernelCase, line: int) -> Sources:
    tree = ast.parse(case.source)
    definitions = _definitions(tree)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.lineno == line]
    parts = _behind((part for statement in statements for part in _deciding(statement)), definitions)
    addresses = [
        node.args[0] for node in parts if called_name(node) == "load" and isinstance(node, ast.Call) and node.args
    ]
    tensors = {name for name, text in case.arguments if "Pointer(" in text}
    return Sources(_names(parts) & frozenset(dict(case.arguments)), _names(_behind(addresses, definitions)) & tensors)


def _deciding(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.While | ast.For):
        return [statement.test if isinstance(statement, ast.While) else statement.iter]
    whole = statement.test if isinstance(statement, ast.If) else statement
    calls = (node for node in ast.walk(whole) if isinstance(node, ast.Call) and node.args)
    return [call.args[0] for call in calls if _DECIDED_BY_THEIR_FIRST.fullmatch(called_name(call))]


def _definitions(tree: ast.Module) -> dict[str, list[ast.expr]]:
    """What each name is given, a helper's parameters and its result included."""
    found = collections.defaultdict(list)
    helpers = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for name, value in (pair for helper in helpers.values() for pair in _bindings(helper, helpers)):
        found[name].append(value)
    return found


def _bindings(function: ast.FunctionDef, helpers: dict[str, ast.FunctionDef]) -> Iterator[tuple[str, ast.expr]]:
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.For(target=target, iter=value):
                yield from ((name, value) for name in _names(ast.walk(target)))
            case ast.AugAssign(target=ast.Name(name), value=value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                yield name, value
            case ast.Return(ast.expr() as value):
                yield function.name, value
            case ast.Call(ast.Name(name)) if name in helpers:
                yield from zip((argument.arg for argument in helpers[name].args.args), node.args, strict=False)
                yield from ((keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)


def _behind(roots: Iterable[ast.expr], definitions: dict[str, list[ast.expr]]) -> set[ast.AST]:
    seen: set[ast.AST] = set()
    pending: list[ast.AST] = list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += definitions.get(node.id, ()) if isinstance(node, ast.Name) else ast.iter_child_nodes(node)
    return seen


def _names(nodes: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name))
