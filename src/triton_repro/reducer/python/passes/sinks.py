"""Passes that change where a value ends up.

The compiler drops a value unless it ends in a side effect, which we call its sink.
"""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from triton_repro.lang.python.flow import Flow, flow_of, writes
from triton_repro.lang.python.syntax import (
    Replacement,
    blocks,
    call_arguments,
    called_name,
    changed,
    descendants,
    expression,
    is_key_call,
    language_function,
    place,
    statements,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Tensor, Type, is_data
from triton_repro.reducer.python.values import Value, Values, values_of

Sink = Callable[[Values, Value, Tensor], Code | None]  # writes a statement that uses VALUE

_CUTS_PER_ROUND = 8
_SOURCES_PER_SINK = 3
_MOST_PRINTED = 1024  # elements: eight for each thread of four warps


def print_sink(values: Values, at: Value, kind: Tensor) -> Code | None:
    """Write a print, which is the shortest sink, and takes any shape."""
    return Code("print('', VALUE)")


def short_sink(values: Values, at: Value, kind: Tensor) -> Code | None:
    """Write a sink that adds little assembly. A print becomes a call for each element, so a large tensor is summed."""
    if not is_too_large_to_print(kind):
        return print_sink(values, at, kind)
    if kind.has_8_bits or values.kernel.is_gluon:  # not every release can sum those
        return store_sink(values, at, kind)
    return Code("print('', tl.sum(VALUE))")


def is_too_large_to_print(kind: Type | None) -> bool:
    return isinstance(kind, Tensor) and math.prod(kind.shape) > _MOST_PRINTED


def is_print(node: ast.AST) -> bool:
    return called_name(node) in ("print", "device_print")


def store_sink(values: Values, at: Value, kind: Tensor) -> Code | None:
    """Write a store, for where a print would do harm: it is slow to compile for a large tensor, and floods a GPU."""
    synthesis = Synthesis(values, at)
    address = replace(kind, pointer=True)
    pointers = synthesis.variable(address) or synthesis.constant(address)
    return pointers and pointers.inside(values.kernel.language + ".store({}, VALUE)")


@dataclass(frozen=True)
class _Cut:
    """A place where the kernel could end: `variable` goes into a sink after `statement`."""

    statement: ast.stmt
    variable: str
    value: Value  # what the variable was set to, by that statement or inside it


def cut_after(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    """Return the pass below, which writes its sinks with `sink`."""

    def end_early(kernel: Kernel) -> Iterator[Edit]:
        """End the kernel after a key call, with its result in a sink.

        c = tl.dot(a, b); tl.store(p, tl.sum(c)) → c = tl.dot(a, b); print('', c)
        """
        values = values_of(kernel)
        flow = flow_of(kernel.entry)
        for cut in _cuts_to_try(values, flow):
            kind = values.type_of(cut.value.statement, cut.variable)
            if is_data(kind) and (code := sink(values, cut.value, kind)):
                nodes = _without_effects(flow)
                nodes.update(dict.fromkeys(_all_after(cut.statement, flow), ()))
                new_sink = statements(code.text.replace("VALUE", cut.variable), cut.statement)
                nodes[cut.statement] = [cut.statement, *new_sink]
                yield Edit((place(cut.statement), cut.variable), nodes, code.arguments)

    return end_early


def _cuts_to_try(values: Values, flow: Flow) -> list[_Cut]:
    """Return the cut that the error points at, and then a few that are spread from the cheapest to the costliest."""
    cuts: dict[frozenset[ast.AST], _Cut] = {}  # in each block, the first cut for each set of key calls
    for statement in flow.scope:
        for cut in _cuts_after(statement, values, flow):
            cuts.setdefault(cut.value.key_calls | {flow.parent[statement]}, cut)
    ordered = sorted(cuts.values(), key=lambda cut: (cut.value.cost, -len(flow.ancestors(cut.statement))))
    blamed = [cut for cut in ordered if place(cut.value.statement) == values.kernel.blamed]
    stride = max(1, math.ceil(len(ordered) / _CUTS_PER_ROUND))
    return list(dict.fromkeys(blamed[:1] + ordered[::stride]))


def _cuts_after(statement: ast.stmt, values: Values, flow: Flow) -> Iterator[_Cut]:
    """Yield a cut for each variable that is set in `statement`, outlives it, and needs a key call other than a load."""
    if blocks(statement):
        visible = flow.visible(statement)
        inner = (node for node in descendants(statement) if isinstance(node, ast.stmt))
        assignments = [each for each in inner if writes(each) and writes(each)[0] in visible]
    else:
        assignments = [statement] if writes(statement) else []
    for assignment in assignments:
        value = values.by_node.get(getattr(assignment, "value", assignment))
        if value and any(called_name(call) != "load" for call in value.key_calls):
            yield _Cut(statement, writes(assignment)[0], value)


def _all_after(statement: ast.stmt, flow: Flow) -> Iterator[ast.stmt]:
    """Yield the statements that follow this one, in its own block and in those around it."""
    for level in (statement, *flow.ancestors(statement)):
        block = flow.block[level]
        yield from block[block.index(level) + 1 :]


def _without_effects(flow: Flow) -> dict[ast.AST, Replacement]:
    """Return the replacements that remove the present sinks of a function."""
    return {statement: () for statement in flow.scope if isinstance(statement, ast.Expr)}


def sink_in_place(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    """Return the pass below, which writes its sinks with `sink`."""

    def sink_where_computed(kernel: Kernel) -> Iterator[Edit]:
        """Put a key call into a sink where it stands, so that nothing is carried out of its loop or branch.

        for i in range(n): total += tl.sum(x) → for i in range(n): print('', tl.sum(x))
        """
        values = values_of(kernel)
        for value, kind in values.tensors():
            is_nested = value.flow.ancestors(value.statement) and writes(value.statement)
            if is_nested and is_key_call(value.node) and not kind.pointer and (code := sink(values, value, kind)):
                nodes = _without_effects(value.flow)
                nodes[value.statement] = statements(code.text, value.statement, VALUE=value.node)
                yield Edit(place(value.node), nodes, code.arguments)

    return sink_where_computed


def sink_instead(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    """Return the pass below, which writes its sinks with `sink`."""

    def sink_a_source(kernel: Kernel) -> Iterator[Edit]:
        """Replace an effect by a sink of something that it was computed from.

        tl.store(p, tl.sum(x) * 2) → print('', tl.sum(x))
        """
        values = values_of(kernel)
        for value, _ in values.tensors():
            if isinstance(value.statement, ast.Expr) and value.parent is value.statement.value:
                for source in _sources_to_sink(values, value):
                    if is_data(source.type) and (code := sink(values, value, source.type)):
                        new = statements(code.text, value.statement, VALUE=source.node)
                        yield swap(value.statement, new, code.arguments, label=place(source.node))

    return sink_a_source


def _sources_to_sink(values: Values, value: Value) -> list[Value]:
    """Take the cheapest source for each set of key calls, and return a few of those, costliest first."""
    sources = [source for source in (value, *values.sources(value)) if is_data(source.type)]
    sources.sort(key=lambda source: source.cost)
    cheapest: dict[frozenset[ast.AST], Value] = {}
    for source in sources:
        if source.key_calls:
            cheapest.setdefault(source.key_calls, source)
    if not cheapest:
        return sources[-1:]
    return list(reversed(cheapest.values()))[:_SOURCES_PER_SINK]


def drop_sinks(kernel: Kernel) -> Iterator[Edit]:
    """Leave a value with no sink, for failures that come before dead code is removed.

    print('', x * 2) → x * 2
    """
    for _, statement in kernel.statements():
        if printed := _printed_by(statement):
            yield swap(statement, [ast.copy_location(ast.Expr(value), statement) for value in printed])


def join_prints(kernel: Kernel) -> Iterator[Edit]:
    """Print two values in one call.

    print('', x); print('', y) → print('', x, y)
    """
    prints = [(flow, statement) for flow, statement in kernel.statements() if _printed_by(statement)]
    for (flow, first), (_, second) in itertools.pairwise(prints):
        moved = _printed_by(first)
        if second in flow.block[first] and all(flow.means_the_same(value, first, second) for value in moved):
            call = changed(expression("print()", second), args=[expression("''", second), *moved, *_printed_by(second)])
            yield Edit(place(first), {first: (), second: changed(second, value=call)})


def _printed_by(statement: ast.stmt) -> list[ast.expr]:
    match statement:
        case ast.Expr(ast.Call(args=[_, *values]) as call) if is_print(call):
            return values
    return []


def store_for_a_load(kernel: Kernel) -> Iterator[Edit]:
    """Store to an address and do not load from it, for where the address is what matters.

    print('', tl.load(p)) → tl.store(p, 1)
    print('', tl.load(p) * x) → tl.store(p, x)
    """
    for _, statement in kernel.statements():
        for address, stored in _loads_and_partners(_printed_by(statement), statement):
            new = statements(f"{kernel.language}.store(ADDRESS, VALUE)", statement, ADDRESS=address, VALUE=stored)
            yield swap(statement, new, label=place(address))


def _loads_and_partners(printed: list[ast.expr], at: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield the address of each plain load in a printed value, with what the load is combined with, or else with 1."""
    match printed:
        case [ast.BinOp(left, _, right)]:
            pairs = [(left, right), (right, left)]
        case _:
            pairs = [(value, expression("1", at)) for value in printed[:1]]
    for load, partner in pairs:
        if isinstance(load, ast.Call) and language_function(load) == "load" and len(call_arguments(load)) == 1:
            yield call_arguments(load)[0], partner
