"""Passes over the jit functions that the kernel calls."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from triton_repro.lang.python.flow import flow_of, reads
from triton_repro.lang.python.syntax import Replacement, changed, language_function, parameters, text
from triton_repro.reducer.python.inliner import Inliner
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.sweep import without_parameters
from triton_repro.reducer.python.types import Tensor

_SUMS = {"reduce": "sum", "associative_scan": "cumsum"}


def inline_helpers(kernel: Kernel) -> Iterator[Edit]:
    """Put the body of a helper in the place of its calls: first of all helpers, and then of each alone.

    square(x) → x * x
    """
    helpers = [function for function in kernel.functions[1:] if "noinline" not in text(function.decorator_list[0])]
    if len(helpers) > 1:
        yield _inline(kernel, helpers)
    for helper in helpers:
        yield _inline(kernel, [helper])


def _inline(kernel: Kernel, helpers: list[ast.FunctionDef]) -> Edit:
    inliner = Inliner(kernel.tree, helpers)
    nodes: dict[ast.AST, Replacement] = {}
    for function in kernel.functions:
        inlined = inliner.inlined(function)
        if inlined is not function:
            nodes[function] = inlined
    return Edit(tuple(helper.name for helper in helpers), nodes)


def combine_by_adding(kernel: Kernel) -> Iterator[Edit]:
    """Replace a reduction or a scan that has a helper by Triton's own sum.

    tl.reduce(x, 0, combine) → tl.sum(x, 0)
    tl.associative_scan(x, 0, combine) → tl.cumsum(x, 0)
    """
    for call in kernel.calls():
        name = _SUMS.get(language_function(call))
        if name and call.args and isinstance(kernel.types.get(call.args[0]), Tensor):
            keywords = [keyword for keyword in call.keywords if keyword.arg != "combine_fn"]
            yield swap(call, changed(call, func=changed(call.func, attr=name), args=call.args[:2], keywords=keywords))


def drop_helper_parameters(kernel: Kernel) -> Iterator[Edit]:
    """Remove a parameter that a helper does not use, from its calls too.

    def helper(x, unused): → def helper(x):
    """
    for helper in kernel.functions[1:]:
        used = {name.id for statement in flow_of(helper).scope for name in reads(statement)}
        calls = [call for call in kernel.calls() if text(call.func) == helper.name]
        for index, parameter in enumerate(parameters(helper)):
            if calls and parameter.arg not in used:
                nodes: dict[ast.AST, Replacement] = dict.fromkeys(_passed(calls, index, parameter.arg), ())
                nodes[helper] = without_parameters(helper, {parameter.arg})
                yield Edit((helper.name, parameter.arg), nodes)


def _passed(calls: list[ast.Call], index: int, name: str) -> Iterator[ast.AST]:
    """Yield what the calls pass for one parameter, by position or by name."""
    for call in calls:
        yield from call.args[index : index + 1]
        yield from (keyword for keyword in call.keywords if keyword.arg == name)
