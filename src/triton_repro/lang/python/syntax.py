"""Small tools over Python's `ast`. Trees are shared between candidates, so nothing here changes a node."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from triton_repro.model.python_text import parse_module

N = TypeVar("N", bound=ast.AST)
Replacement = ast.AST | Sequence[ast.AST]  # an empty sequence removes the node
Position = tuple[int, int, int, int]  # line, column, end line, end column

_CACHED_NODES = 1 << 15
_BLOCKS = ("body", "orelse")

# Bugs seldom sit in these. All others are "key calls", and an edit that keeps those usually keeps the bug.
_PLAIN_CALLS = """
    abs arange broadcast_to cast cdiv cos exp exp2 expand_dims float full int log log2 max_contiguous maximum minimum
    multiple_of num_programs program_id range rsqrt sigmoid sin sqrt static_range to where zeros zeros_like
""".split()  # noqa: SIM905


def place(node: ast.AST) -> Position:
    """Return where the node stood in the unreduced source. Edits carry that along, so it names a node for good."""
    get = vars(node).get
    return get("lineno", 0), get("col_offset", 0), get("end_lineno", 0), get("end_col_offset", 0)


def put_at(node: N, where: Position) -> N:
    """Set the place of a node, which must be new: no other tree may share it."""
    vars(node).update(zip(("lineno", "col_offset", "end_lineno", "end_col_offset"), where, strict=True))
    return node


def statements(template: str, at: ast.AST, **holes: ast.AST) -> list[ast.stmt]:
    """Parse new code that has the place of `at`, and put existing nodes in its holes.

    For example: `statements("x = VALUE", old, VALUE=node)`.
    """
    module = parse_module(template)
    fills: dict[ast.AST, Replacement] = {}
    for node in ast.walk(module):
        put_at(node, place(at))
        if isinstance(node, ast.Name) and node.id in holes:
            fills[node] = holes[node.id]
    return rebuilt(module, fills).body


def expression(template: str, at: ast.AST, **holes: ast.AST) -> ast.expr:
    """Parse one new expression, as `statements` does."""
    statement = statements(template, at, **holes)[0]
    assert isinstance(statement, ast.Expr)
    return statement.value


def changed(node: N, **fields: object) -> N:
    """Return a shallow copy of the node with other values for these fields."""
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def rebuilt(node: N, replacements: dict[ast.AST, Replacement]) -> N:
    """Return the tree with the replacements made, also inside what they put in.

    Each is made once, and is then removed from `replacements`. What does not change is shared with the old tree.
    """
    if not replacements:
        return node
    fields: dict[str, object] = {}
    for name in node._fields:
        old = getattr(node, name, None)
        if isinstance(old, list):
            new = [result for item in old for result in _replaced(item, replacements)]
            if new == old:
                continue
            if name == "body" and not new and not isinstance(node, ast.Module):
                new = [put_at(ast.Pass(), place(node))]
            fields[name] = new
        elif isinstance(old, ast.AST):
            new = _replaced(old, replacements)
            if new != [old]:
                fields[name] = new[0] if new else None
    return changed(node, **fields) if fields else node


def _replaced(node: ast.AST, replacements: dict[ast.AST, Replacement]) -> list[ast.AST]:
    """Return the nodes that take the place of this one."""
    if node in replacements:
        new = replacements.pop(node)
        items = [new] if isinstance(new, ast.AST) else new
        return [result for item in items for result in _replaced(item, replacements)]
    if isinstance(node, ast.stmt) and not blocks(node) and replacements.keys().isdisjoint(descendants(node)):
        return [node]
    # A list in a tree may also hold None or a string.
    return [rebuilt(node, replacements) if isinstance(node, ast.AST) else node]


@functools.lru_cache(_CACHED_NODES)
def descendants(node: ast.AST) -> tuple[ast.AST, ...]:
    """Return the node and all below it, parents first. It is cached, since most statements outlive many candidates."""
    return tuple(_walk(node))


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        # Operators and contexts, such as Add and Load, have no fields, and are left out.
        children = [child for child in ast.iter_child_nodes(node) if child._fields or isinstance(child, ast.stmt)]
        pending += reversed(children)


@functools.lru_cache(_CACHED_NODES)
def names_in(node: ast.AST) -> tuple[ast.Name, ...]:
    return tuple(inner for inner in descendants(node) if isinstance(inner, ast.Name))


@functools.lru_cache(_CACHED_NODES)
def text(node: ast.AST) -> str:
    """Return what `ast.unparse` does, but reuse the text of each simple statement that was printed before."""
    return ast.unparse(_outline(node) if isinstance(node, ast.stmt) and blocks(node) else node)


@functools.lru_cache(_CACHED_NODES)
def _outline(statement: ast.stmt) -> ast.stmt:
    """Return a tree that prints as `statement` does, with each simple statement as one name that holds its text."""
    if inner := {name: [*map(_outline, block)] for name in _BLOCKS if (block := getattr(statement, name, None))}:
        return changed(statement, **inner)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return statement if is_docstring else ast.Expr(ast.Name(text(statement)))


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Return the blocks of a compound statement that are not empty."""
    return [block for name in _BLOCKS if (block := getattr(statement, name, None))]


def header(statement: ast.stmt) -> list[ast.AST]:
    """Return the parts of a statement that are not in one of its blocks."""
    if not hasattr(statement, "body"):
        return [statement]
    return [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]


def called_name(node: ast.AST) -> str:
    """Return `load` for `tl.load(...)`, `to` for `x.to(...)`, and "" for what is not a call."""
    if not isinstance(node, ast.Call):
        return ""
    if isinstance(node.func, ast.Attribute):
        return node.func.attr
    return node.func.id if isinstance(node.func, ast.Name) else ""


def is_key_call(node: ast.AST) -> bool:
    """Say whether `node` is a call that bugs tend to sit in, such as a dot, a load or a reduction."""
    return isinstance(node, ast.Call) and called_name(node) not in _PLAIN_CALLS and not is_layout(node)


def is_layout(node: ast.AST) -> bool:
    """Say whether `node` is a call that makes one of Gluon's layouts."""
    return called_name(node).endswith("Layout")


def language_function(node: ast.AST) -> str:
    """Return `load` for `tl.load(...)` and for Gluon's `gl.load(...)`, and "" for a method or anything else."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("tl" | "gl"), name)):
            return name
    return ""


def call_arguments(call: ast.Call) -> list[ast.expr]:
    """Return the positional arguments, and then the values of the keywords."""
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def operands(node: ast.AST) -> list[ast.expr]:
    """Return the expressions that `node` computes with."""
    if isinstance(node, ast.Call):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        return receiver + call_arguments(node)
    if isinstance(node, ast.Subscript):
        return [node.value]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def parameters(function: ast.FunctionDef) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def is_constexpr(variable: ast.arg | ast.AnnAssign) -> bool:
    return variable.annotation is not None and "constexpr" in text(variable.annotation)


def unused_name(wanted: str, taken: set[str]) -> str:
    """Return `wanted`, or else the first of `wanted_2`, `wanted_3` and so on that is not taken."""
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name
