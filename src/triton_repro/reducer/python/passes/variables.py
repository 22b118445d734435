from __future__ import annotations

import ast
import collections
from collections.abc import Iterator

from triton_repro.lang.python.flow import Definition, Flow, flow_of, reads
from triton_repro.lang.python.layout import LINE_WIDTH
from triton_repro.lang.python.size import count_tokens
from triton_repro.lang.python.syntax import (
    Replacement,
    blocks,
    changed,
    expression,
    is_key_call,
    names_in,
    operands,
    place,
    statements,
    text,
    unused_name,
)
from triton_repro.reducer.python.kernel import Edit, Kernel
from triton_repro.reducer.python.types import Tensor
from triton_repro.reducer.python.values import Value, values_of

Uses = list[tuple[ast.stmt, ast.Name]]


def _uses(flow: Flow) -> dict[tuple[Definition, str], Uses]:
    """The readers of each definition that is the only one that they can see."""
    uses: dict[tuple[Definition, str], Uses] = collections.defaultdict(list)
    shared = set()
    for statement in flow.scope:
        for name in reads(statement):
            definitions = flow.definitions(statement, name.id)
            for definition in definitions:
                uses[definition, name.id].append((statement, name))
                if len(definitions) > 1 or not isinstance(name.ctx, ast.Load):
                    shared.add((definition, name.id))
    return {key: found for key, found in uses.items() if key not in shared}


def _assignments(kernel: Kernel) -> Iterator[tuple[Flow, ast.stmt, ast.expr, Uses]]:
    """Each `name = value` whose value means the same at all of its readers."""
    for function in kernel.functions:
        flow = flow_of(function)
        for (use, name), uses in _uses(flow).items():
            if not isinstance(use, ast.Assign | ast.AnnAssign) or use.value is None:
                continue
            target = use.targets[0] if isinstance(use, ast.Assign) else use.target
            inputs = [(n.id, flow.definitions(use, n.id)) for n in names_in(use.value)]
            if text(target) == name and all(
                flow.definitions(user, n) == seen for user, _ in uses for n, seen in inputs
            ):
                yield flow, use, use.value, uses


def _inlined(assignment: ast.stmt, value: ast.expr, uses: Uses) -> Edit:
    nodes: dict[ast.AST, Replacement] = {name: value for _, name in uses}
    return Edit((place(assignment), len(uses)), {**nodes, assignment: ()})


def inline_aliases(kernel: Kernel) -> Iterator[Edit]:
    """y = x; f(y) → f(x)"""
    for _, assignment, value, uses in _assignments(kernel):
        if isinstance(value, ast.Name | ast.Constant):
            yield _inlined(assignment, value, uses)


def inline_variables(kernel: Kernel) -> Iterator[Edit]:
    """y = f(x); g(y) → g(f(x)), as long as the line stays short"""
    widths: dict[ast.stmt, int] = {}
    for flow, assignment, value, uses in _assignments(kernel):
        size = count_tokens(text(value))
        if len(uses) * (size - 1) >= size + 2:
            continue
        # Edits may be applied together, so each counts on those before it.
        growth = len(text(value)) + widths.get(assignment, 0) + 2 - len(uses[0][1].id)
        lines = {user: 4 * len(flow.ancestors(user)) + 4 + len(text(user).partition("\n")[0]) for user, _ in uses}
        if all(width + widths.get(user, 0) + growth <= LINE_WIDTH for user, width in lines.items()):
            widths.update({user: widths.get(user, 0) + growth for user in lines})
            yield _inlined(assignment, value, uses)


def inline_updates(kernel: Kernel) -> Iterator[Edit]:
    """x += 1; f(x) → f(x + 1)"""
    for function in kernel.functions:
        flow = flow_of(function)
        for (update, name), uses in _uses(flow).items():
            if isinstance(update, ast.AugAssign) and len(uses) == 1:
                block = flow.block[update]
                if [uses[0][0]] == block[block.index(update) + 1 :][:1] and not blocks(uses[0][0]):
                    value = ast.copy_location(ast.BinOp(expression(name, update), update.op, update.value), update)
                    yield _inlined(update, value, uses)


def merge_variables(kernel: Kernel) -> Iterator[Edit]:
    """Every reader of `b` reads `a` in its place, which has the same type; a scalar may become a number."""
    values = values_of(kernel)
    for function in kernel.functions:
        for (definition, name), uses in _uses(flow_of(function)).items():
            first = values.by_node.get(uses[0][1])
            if first is None or len(uses) < 2:
                continue
            others = [other for other, kind in values.variables(first) if kind == first.type and other != name][:1]
            if isinstance(first.type, Tensor) and not first.type.shape and not first.type.pointer:
                others.append("16" if first.type.is_integer else "1")
            for other in others:
                yield Edit((place(definition), other), {use: expression(other, use) for _, use in uses})


def name_repeats(kernel: Kernel) -> Iterator[Edit]:
    """f(g(x), g(x)) → y = g(x); f(y, y)"""
    values = values_of(kernel)
    repeats: dict[tuple[Flow, str], list[Value]] = collections.defaultdict(list)
    for value, _ in values.tensors():
        repeats[value.flow, text(value.node)].append(value)
    for (flow, code), found in repeats.items():
        if (len(found) - 1) * count_tokens(code) <= len(found) + 2:
            continue
        # It goes before the first reader, in the innermost block that holds them all.
        chains = [[each.statement, *flow.ancestors(each.statement)][::-1] for each in found]
        depth = max(d for d in range(min(map(len, chains))) if len({id(flow.block[chain[d]]) for chain in chains}) == 1)
        first = min((chain[depth] for chain in chains), key=flow.block[chains[0][depth]].index)
        name = _name_for(found[0], kernel.names)
        nodes: dict[ast.AST, Replacement] = {each.node: expression(name, each.node) for each in found}
        nodes[first] = [*statements(f"{name} = {code}", found[0].statement), first]
        yield Edit(code, nodes)


def repeat_an_operand(kernel: Kernel) -> Iterator[Edit]:
    """tl.dot(f(a), g(b)) → x = g(b); tl.dot(x, x), or the same with f(a)"""
    values = values_of(kernel)
    for value, _ in values.tensors():
        if isinstance(value.node, ast.Name) or not is_key_call(value.parent):
            continue
        for other in operands(value.parent):
            if other is not value.node and kernel.types.get(other) == value.type:
                name, statement = _name_for(value, kernel.names), value.statement
                nodes: dict[ast.AST, Replacement] = {node: expression(name, node) for node in (value.node, other)}
                nodes[statement] = [*statements(f"{name} = VALUE", statement, VALUE=changed(value.node)), statement]
                yield Edit((place(value.node), place(other)), nodes)


def _name_for(value: Value, taken: set[str]) -> str:
    assert isinstance(value.type, Tensor)
    if value.type.pointer or value.type.dtype == "int32":
        return unused_name("pointers" if value.type.pointer else "offsets", taken)
    return next((name for name in "xyz" if name not in taken), None) or unused_name("x", taken)
