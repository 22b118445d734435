"""Passes that remove or take apart whole statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from triton_repro.lang.python.flow import reads, writes
from triton_repro.lang.python.syntax import (
    blocks,
    called_name,
    changed,
    descendants,
    names_in,
    parameters,
    place,
    statements,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.sweep import without_parameters


def drop_dead_code(kernel: Kernel) -> Iterator[Edit]:
    """Remove all that nothing reads, in one edit.

    y = x * 2; z = y + 1; print('', x) → print('', x)
    """
    yield Edit(kernel.size, sweeps_all=True)


def delete_effects(kernel: Kernel) -> Iterator[Edit]:
    """Remove a store or another effect, with all that only it needs. The last needs the most, so it comes first.

    print('', x); y = x * 2; print('', y) → print('', x), or y = x * 2; print('', y)
    """
    for _, statement in reversed(list(kernel.statements())):
        if isinstance(statement, ast.Expr | ast.Assert) or (isinstance(statement, ast.Return) and not statement.value):
            yield swap(statement, ())


def delete_statements(kernel: Kernel) -> Iterator[Edit]:
    """Remove a loop, a branch or an update, so that later readers see the earlier value.

    x += y; print('', x) → print('', x)
    """
    for flow, statement in kernel.statements():
        is_update = all(name in flow.scope[statement] for name in writes(statement))
        if blocks(statement) or (writes(statement) and is_update):
            yield swap(statement, ())


def delete_alone(kernel: Kernel) -> Iterator[Edit]:
    """Remove a statement but keep what fed it, for failures that come before dead code is removed.

    y = x * 2; print('', y) → y = x * 2
    """
    for _, statement in reversed(list(kernel.statements())):
        yield replace(swap(statement, ()), sweeps=False)


def end_at_the_failure(kernel: Kernel) -> Iterator[Edit]:
    """Keep only a part of the statement that the front end fails on, since it never gets to the rest.

    y = f(g(x)) → g(x), or f(g(x))
    """
    for _, statement in kernel.statements():
        if place(statement) == kernel.failing and not blocks(statement):
            for node in reversed(descendants(statement)):
                if isinstance(node, ast.Call | ast.BinOp | ast.Subscript) and node not in kernel.types:
                    yield swap(statement, statements("VALUE", statement, VALUE=node), label=place(node))


def drop_targets(kernel: Kernel) -> Iterator[Edit]:
    """Remove the name of a result that nothing reads.

    unused = tl.atomic_add(p, 1) → tl.atomic_add(p, 1)
    """
    used = {name.id for _, statement in kernel.statements() for name in reads(statement)}
    for _, statement in kernel.statements():
        if isinstance(statement, ast.Assign) and writes(statement) and used.isdisjoint(writes(statement)):
            yield swap(statement, statements("VALUE", statement, VALUE=statement.value))


def drop_unused_parameters(kernel: Kernel) -> Iterator[Edit]:
    """Remove the kernel's unused parameters, for when the rest of the dead code must stay because it is what fails.

    def k(x, n): y = x * 2 → def k(x): y = x * 2
    """
    unused = {parameter.arg for parameter in parameters(kernel.entry)} - {name.id for name in names_in(kernel.entry)}
    yield Edit(frozenset(unused), {kernel.entry: without_parameters(kernel.entry, unused)} if unused else {})


def unwrap_blocks(kernel: Kernel) -> Iterator[Edit]:
    """Replace a branch by one of its arms, and a loop by its first turn.

    if flag: f(x) else: g(x) → f(x), or g(x), or if flag: f(x)
    for i in range(n): f(i) → i = 0; f(i)
    """
    for _, statement in kernel.statements():
        start = []
        if isinstance(statement, ast.For) and isinstance(statement.target, ast.Name):
            annotation = ": tl.constexpr" if called_name(statement.iter) == "static_range" else ""
            start = statements(f"{statement.target.id}{annotation} = 0", statement)
        for index, block in enumerate(blocks(statement)):
            yield swap(statement, [*start, *block], label=index)
        if isinstance(statement, ast.If) and statement.orelse:
            yield swap(statement, changed(statement, orelse=[]), label="no else")


def split_tuples(kernel: Kernel) -> Iterator[Edit]:
    """Assign each item of a tuple on its own.

    a, b = x, y → a = x; b = y
    """
    for _, statement in kernel.statements():
        match statement:
            case ast.Assign([ast.Tuple(targets), *_], ast.Tuple(values)) if len(targets) == len(values):
                pairs = zip(targets, values, strict=True)
                yield swap(statement, [changed(statement, targets=[target], value=value) for target, value in pairs])
