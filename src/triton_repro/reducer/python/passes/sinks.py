"""A value must end in a side effect, or the compiler drops it. A print is the shortest, and takes any shape."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from triton_repro.lang.python.flow import flow_of, writes
from triton_repro.lang.python.syntax import (
    Replacement,
    blocks,
    called_name,
    descendants,
    is_key_call,
    place,
    statements,
    text,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.synthesis import Code, Synthesis
from triton_repro.reducer.python.types import Tensor
from triton_repro.reducer.python.values import Value, Values, values_of

Sink = Callable[[Values, Value, Tensor], Code | None]  # a statement that uses VALUE

_CUTS_PER_ROUND = 8


def print_sink(values: Values, at: Value, kind: Tensor) -> Code | None:
    is_gluon = "gluon" in text(values.kernel.entry.decorator_list[0]) and "gl" in values.kernel.names
    return Code(f"{'gl.device_print' if is_gluon else 'print'}('', VALUE)")


def store_sink(values: Values, at: Value, kind: Tensor) -> Code | None:
    """For where a print would do harm: it is slow to compile for a large tensor, and floods a real GPU."""
    synthesis, address = Synthesis(values, at), Tensor(kind.dtype, kind.shape, pointer=True)
    pointers = next(map(Code, synthesis.variables(address)), None) or synthesis.constant(address)
    return pointers and pointers.inside("tl.store({}, VALUE)")


def cut_after(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    def end_early(kernel: Kernel) -> Iterator[Edit]:
        """The kernel ends after one value of note, and keeps only what that needs.

        The one that the error points at comes first, and then the cheapest.
        """
        values, flow = values_of(kernel), flow_of(kernel.entry)
        cuts: dict[frozenset[ast.AST], tuple[ast.stmt, str, Value]] = {}
        for statement in flow.scope:
            inner = (
                [descendant for descendant in descendants(statement) if isinstance(descendant, ast.stmt)]
                if blocks(statement)
                else [statement]
            )
            outer = flow.visible(statement) if blocks(statement) else {}  # only these outlive the block
            for nested in inner:
                value = values.by_node.get(getattr(nested, "value", nested))
                for name in (
                    writes(nested)[:1] if value and any(called_name(call) != "load" for call in value.features) else ()
                ):
                    if value and (nested is statement or name in outer):
                        cuts.setdefault(value.features | {flow.parent[statement]}, (statement, name, value))
        ordered = sorted(cuts.values(), key=lambda cut: (cut[2].cost, -len(flow.ancestors(cut[0]))))
        blamed = [cut for cut in ordered if place(cut[2].statement) == kernel.blamed][:1]
        for statement, name, value in dict.fromkeys(blamed + ordered[:: -(-len(ordered) // _CUTS_PER_ROUND) or 1]):
            kind = values.type_of(value.statement, name)
            if isinstance(kind, Tensor) and not kind.pointer and (code := sink(values, value, kind)):
                nodes: dict[ast.AST, Replacement] = {each: () for each in flow.scope if isinstance(each, ast.Expr)}
                for level in (statement, *flow.ancestors(statement)):
                    nodes.update(dict.fromkeys(flow.block[level][flow.block[level].index(level) + 1 :], ()))
                nodes[statement] = [statement, *statements(code.text.replace("VALUE", name), statement)]
                yield Edit((place(statement), name), nodes, code.arguments)

    return end_early


def sink_in_place(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    def sink_where_computed(kernel: Kernel) -> Iterator[Edit]:
        """for ...: total += f(x) → for ...: print("", f(x)), and nothing is carried out of the loop"""
        values = values_of(kernel)
        for value, kind in values.tensors():
            is_nested = value.flow.ancestors(value.statement) and writes(value.statement)
            if is_nested and is_key_call(value.node) and not kind.pointer and (code := sink(values, value, kind)):
                nodes: dict[ast.AST, Replacement] = {
                    each: () for each in value.flow.scope if isinstance(each, ast.Expr)
                }
                nodes[value.statement] = statements(code.text, value.statement, VALUE=value.node)
                yield Edit(place(value.node), nodes, code.arguments)

    return sink_where_computed


def sink_instead(sink: Sink) -> Callable[[Kernel], Iterator[Edit]]:
    def sink_a_source(kernel: Kernel) -> Iterator[Edit]:
        """tl.store(p + i, f(x), mask=m) → print("", x)"""
        values = values_of(kernel)
        for value, _ in values.tensors():
            if isinstance(value.statement, ast.Expr) and value.parent is value.statement.value:
                # For each set of operations of note, the cheapest value that needs them all.
                cheapest: dict[frozenset[ast.AST], Value] = {}
                sources = sorted(filter(_is_data, (value, *values.sources(value))), key=lambda each: each.cost)
                for source in (each for each in sources if each.features):
                    cheapest.setdefault(source.features, source)
                for source in list(cheapest.values())[::-1][:3] or sources[-1:]:
                    assert isinstance(source.type, Tensor)
                    if code := sink(values, value, source.type):
                        new = statements(code.text, value.statement, VALUE=source.node)
                        yield swap(value.statement, new, code.arguments, label=place(source.node))

    return sink_a_source


def _is_data(value: Value) -> bool:
    return isinstance(value.type, Tensor) and not value.type.pointer


def store_for_a_load(kernel: Kernel) -> Iterator[Edit]:
    """print("", tl.load(p)) → tl.store(p, 1), where the address is what matters"""
    for _, statement in kernel.statements():
        match statement:
            case ast.Expr(ast.Call(ast.Name("print"), [_, ast.Call(args=[address], keywords=[]) as call])):
                if text(call.func) == "tl.load":
                    yield swap(statement, statements("tl.store(ADDRESS, 1)", statement, ADDRESS=address))
