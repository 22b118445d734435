"""Shapes, hints and options: they cost few tokens, but each one that stays says that the bug needs it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from triton_repro.lang.python.syntax import Replacement, called_name, expression, parameters, text
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.legality import DOT_FLOOR, NARROW_DOT_FLOOR
from triton_repro.reducer.python.refusals import takes_an_axis
from triton_repro.reducer.python.types import Tensor

_TAKE_SHAPES = ("zeros", "full", "broadcast_to", "make_block_ptr", "advance")


def shrink_shapes(kernel: Kernel) -> Iterator[Edit]:
    """Every dimension of one size shrinks together, since they must match: first all sizes, then each."""
    tensors = [kind for kind in kernel.types.values() if isinstance(kind, Tensor)]
    has_narrow_dot = "dot(" in kernel.case.source and any("8" in kind.dtype for kind in tensors)
    floor = NARROW_DOT_FLOOR if has_narrow_dot else DOT_FLOOR
    sizes = sorted({size for kind in tensors for size in kind.shape if size > floor}, reverse=True)
    if len(sizes) > 1:
        yield _resized(kernel, dict.fromkeys(sizes, floor))
    for size in sizes:
        smaller = [other for other in sizes if other < size][:1]  # equal sizes let variables merge
        for new in dict.fromkeys([floor, *smaller, size // 2]):
            yield _resized(kernel, {size: new})
    warps = dict(kernel.case.options).get("num_warps", "")
    if sizes and warps.isdigit() and int(warps) > 4:
        yield _resized(kernel, {sizes[0]: sizes[0] // 2}, num_warps=str(int(warps) // 2))


def _resized(kernel: Kernel, sizes: dict[int, int], **options: str) -> Edit:
    numbers: dict[ast.AST, Replacement] = {}
    for call in kernel.nodes():
        if isinstance(call, ast.Call):
            for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                is_shape = isinstance(argument, ast.Tuple | ast.List)
                takes_sizes = called_name(call) in ("arange", "reshape", "broadcast_to", "view", "histogram")
                for node in getattr(argument, "elts", ()) if is_shape else [argument] * takes_sizes:
                    if isinstance(node, ast.Constant) and type(node.value) is int and node.value in sizes:
                        numbers[node] = expression(str(sizes[node.value]), node)

    def resize(number: re.Match[str]) -> str:
        return str(sizes.get(int(number[0]), number[0]))

    constants = _constexpr_parameters(kernel)
    arguments = {
        name: re.sub(r"\b\d+\b", resize, value)
        for name, value in kernel.case.arguments
        if name in constants or "block_shape" in value
    }
    return Edit((tuple(sizes.items()), tuple(options)), numbers, arguments, options)


def drop_dimensions(kernel: Kernel) -> Iterator[Edit]:
    """[8, 16] → [], [16] or [8], in every shape at once, and in a block pointer's strides and offsets"""
    calls = [node for node in kernel.nodes() if isinstance(node, ast.Call) and called_name(node) in _TAKE_SHAPES]
    given = [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    shapes = [each for each in given if isinstance(each, ast.Tuple | ast.List)]
    rank = max((len(shape.elts) for shape in shapes), default=0)
    has_dot = any(called_name(node).startswith("dot") for node in kernel.nodes())
    least = 2 if has_dot else any(takes_an_axis(node) and node in kernel.types for node in kernel.nodes())
    for kept in (slice(0), slice(1, None), slice(-1)):
        if len(range(rank)[kept]) >= least:
            highest = (shape for shape in shapes if len(shape.elts) == rank)
            yield Edit(
                (rank, kept.start, kept.stop),
                {shape: ast.copy_location(ast.List(shape.elts[kept], ast.Load()), shape) for shape in highest},
            )


def _constexpr_parameters(kernel: Kernel) -> set[str]:
    return {
        parameter.arg
        for parameter in parameters(kernel.entry)
        if parameter.annotation and "constexpr" in text(parameter.annotation)
    }


def use_plain_floats(kernel: Kernel) -> Iterator[Edit]:
    """Pointer('float8_e5m2') → Pointer('float32'): few operations take 8-bit floats on every release and target."""
    if "float8" in kernel.case.source:  # such a pointer may yet take the place of a cast
        return
    for name, value in kernel.case.arguments:
        if value != (plain := re.sub(r"^Pointer\('float8\w+'", "Pointer('float32'", value)):
            yield Edit(name, arguments={name: plain})


def drop_options(kernel: Kernel) -> Iterator[Edit]:
    """num_stages=2 goes, and so does a switch in the environment."""
    for name, _ in (*kernel.case.options, *kernel.case.environment):
        yield Edit(name, settings={name: None})


def drop_hints(kernel: Kernel) -> Iterator[Edit]:
    """n=4096 → n=2;  Pointer(t, address=8) → Pointer(t);  @triton.jit(noinline=True) → @triton.jit"""
    constants = _constexpr_parameters(kernel)
    for name, value in kernel.case.arguments:
        if value.isdigit() and int(value) > 2 and name not in constants:
            yield Edit((name, 2), arguments={name: "2"})
            if int(value) > 16 and int(value) % 16 == 0:
                yield Edit((name, 16), arguments={name: "16"})
        elif value != (plain := re.sub(r"(Pointer\('\w+'), [^()]*\)", r"\1)", value)):
            yield Edit(name, arguments={name: plain})
    for function in kernel.functions:
        yield from (
            swap(decorator, decorator.func) for decorator in function.decorator_list if isinstance(decorator, ast.Call)
        )
        for parameter in parameters(function):
            if parameter.annotation and "constexpr" not in text(parameter.annotation):
                yield swap(parameter.annotation, ())
        if function is kernel.entry and function.args.defaults:
            yield Edit("defaults", dict.fromkeys(function.args.defaults, ()))
