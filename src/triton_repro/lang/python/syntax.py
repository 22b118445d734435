"""Small tools over Python's `ast`. Trees are shared between candidates, so nothing here changes a node."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import TypeVar

N = TypeVar("N", bound=ast.AST)
Replacement = ast.AST | Sequence[ast.AST]
Position = tuple[int, int, int, int]

_CACHED_NODES = 1 << 15
_BLOCKS = ("body", "orelse")

# Calls that compute nothing of note. Bugs sit in the others, so edits that keep those usually work.
_PLAIN_CALLS = """
    abs arange broadcast_to cast cdiv cos exp exp2 expand_dims float full int log log2 max_contiguous maximum minimum
    multiple_of num_programs program_id range rsqrt sigmoid sin sqrt static_range to where zeros zeros_like
""".split()  # noqa: SIM905


def place(node: ast.AST) -> Position:
    """Where the node stood in the unreduced source. Edits carry it along, so it names a node for good."""
    get = vars(node).get
    return get("lineno", 0), get("col_offset", 0), get("end_lineno", 0), get("end_col_offset", 0)


def put_at(node: N, where: Position) -> N:
    """For new trees only."""
    vars(node).update(zip(("lineno", "col_offset", "end_lineno", "end_col_offset"), where, strict=True))
    return node


def statements(template: str, at: ast.AST, **holes: ast.AST) -> list[ast.stmt]:
    """`statements("x = VALUE", old, VALUE=node)`: new code in the place of `old`, with existing nodes in its holes."""
    module = ast.parse(template)
    fills: dict[ast.AST, Replacement] = {}
    for node in ast.walk(module):
        put_at(node, place(at))
        if isinstance(node, ast.Name) and node.id in holes:
            fills[node] = holes[node.id]
    return rebuilt(module, fills).body


def expression(template: str, at: ast.AST, **holes: ast.AST) -> ast.expr:
    statement = statements(template, at, **holes)[0]
    assert isinstance(statement, ast.Expr)
    return statement.value


def changed(node: N, **fields: object) -> N:
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def rebuilt(node: N, replacements: dict[ast.AST, Replacement]) -> N:
    """A tree with the replacements made, also inside what they put in. It uses up `replacements`."""
    fields: dict[str, object] = {}
    for name in node._fields if replacements else ():
        old = getattr(node, name, None)
        if isinstance(old, list):
            new = [result for item in old for result in _replaced(item, replacements)]
            if len(new) != len(old) or any(a is not b for a, b in zip(old, new, strict=True)):
                needs_body = name == "body" and not new and not isinstance(node, ast.Module)
                fields[name] = [put_at(ast.Pass(), place(node))] if needs_body else new
        elif isinstance(old, ast.AST) and (only := _replaced(old, replacements)) != [old]:
            fields[name] = only[0] if only else None
    return changed(node, **fields) if fields else node


def _replaced(node: ast.AST, replacements: dict[ast.AST, Replacement]) -> list[ast.AST]:
    if node in replacements:
        new = replacements.pop(node)
        return [
            result for item in ([new] if isinstance(new, ast.AST) else new) for result in _replaced(item, replacements)
        ]
    if isinstance(node, ast.stmt) and not blocks(node) and replacements.keys().isdisjoint(descendants(node)):
        return [node]
    return [rebuilt(node, replacements) if isinstance(node, ast.AST) else node]


@functools.lru_cache(_CACHED_NODES)
def descendants(node: ast.AST) -> tuple[ast.AST, ...]:
    """The node and all below it, parents first. Cached, since most statements outlive many candidates."""
    return tuple(_walk(node))


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += [child for child in ast.iter_child_nodes(node) if child._fields or isinstance(child, ast.stmt)][::-1]


@functools.lru_cache(_CACHED_NODES)
def names_in(node: ast.AST) -> tuple[ast.Name, ...]:
    return tuple(inner for inner in descendants(node) if isinstance(inner, ast.Name))


@functools.lru_cache(_CACHED_NODES)
def text(node: ast.AST) -> str:
    return ast.unparse(_outline(node) if isinstance(node, ast.stmt) and blocks(node) else node)


@functools.lru_cache(_CACHED_NODES)
def _outline(statement: ast.stmt) -> ast.stmt:
    """Prints as `statement` does, from the texts of its simple statements, which most edits leave as they are."""
    if inner := {name: [*map(_outline, block)] for name in _BLOCKS if (block := getattr(statement, name, None))}:
        return changed(statement, **inner)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return statement if is_docstring else ast.Expr(ast.Name(text(statement)))


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    return [block for name in _BLOCKS if (block := getattr(statement, name, None))]


def header(statement: ast.stmt) -> list[ast.AST]:
    """The parts of a statement that are not in one of its blocks."""
    if not hasattr(statement, "body"):
        return [statement]
    return [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]


def called_name(node: ast.AST) -> str:
    """`load` for `tl.load(...)`, `to` for `x.to(...)`, and nothing for what is not a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return (
        function.attr if isinstance(function, ast.Attribute) else function.id if isinstance(function, ast.Name) else ""
    )


def is_of_note(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) not in _PLAIN_CALLS


def operands(node: ast.AST) -> list[ast.expr]:
    """The expressions that `node` computes with."""
    if isinstance(node, ast.Call):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        return [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
    if isinstance(node, ast.Subscript):
        return [node.value]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def parameters(function: ast.FunctionDef) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def unused_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name
