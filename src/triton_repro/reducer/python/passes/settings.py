"""Shapes, hints and options: they cost few tokens, but each one that stays says that the bug needs it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator

from triton_repro.lang.python.syntax import (
    Replacement,
    call_arguments,
    called_name,
    changed,
    expression,
    is_constexpr,
    is_layout,
    operands,
    parameters,
)
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.legality import DOT_FLOOR, NARROW_DOT_FLOOR
from triton_repro.reducer.python.refusals import takes_an_axis
from triton_repro.reducer.python.types import Tensor

_TAKE_SHAPES = ("zeros", "full", "broadcast_to", "make_block_ptr", "advance")
# As plain arguments, outside any list.
_TAKE_SIZES = ("arange", "reshape", "broadcast_to", "view", "histogram", "static_range")


def shrink_shapes(kernel: Kernel) -> Iterator[Edit]:
    """Make tensors smaller.

    All dimensions of one size shrink together, since they must match. First all sizes shrink, and then each alone.

    tl.arange(0, 128) → tl.arange(0, 16), or tl.arange(0, 64)
    """
    sizes, floor = sizes_and_floor(kernel)
    if not sizes:
        return
    if len(sizes) > 1:
        yield resized(kernel, dict.fromkeys(sizes, floor))
    for size, next_smaller in itertools.pairwise([*sizes, floor]):  # equal sizes let variables merge
        for new in dict.fromkeys([floor, next_smaller, size // 2]):
            yield resized(kernel, {size: new})
    yield from _halved_with_the_warps(kernel, sizes[0])


def sizes_and_floor(kernel: Kernel) -> tuple[list[int], int]:
    """Return the sizes of dimensions that could be smaller, the largest first, and how small they may get."""
    tensors = [kind for kind in kernel.types.values() if isinstance(kind, Tensor)]
    has_narrow_dot = "dot(" in kernel.case.source and any(kind.has_8_bits for kind in tensors)
    floor = NARROW_DOT_FLOOR if has_narrow_dot else DOT_FLOOR
    return sorted({size for kind in tensors for size in kind.shape if size > floor}, reverse=True), floor


def _halved_with_the_warps(kernel: Kernel, size: int) -> Iterator[Edit]:
    """Halve a size and `num_warps` together, so that each warp keeps as much work."""
    warps = dict(kernel.case.options).get("num_warps", "")
    if warps.isdigit() and int(warps) > 4:
        yield resized(kernel, {size: size // 2}, num_warps=str(int(warps) // 2))


def resized(kernel: Kernel, sizes: dict[int, int], **options: str) -> Edit:
    """Return the edit that changes these sizes, in the source and in the arguments."""
    numbers: dict[ast.AST, Replacement] = {}
    for node in _possible_sizes(kernel):
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value in sizes:
            numbers[node] = expression(str(sizes[node.value]), node)

    def resize(number: re.Match[str]) -> str:
        return str(sizes.get(int(number[0]), number[0]))

    constants = _constexpr_parameters(kernel)
    arguments = {
        name: re.sub(r"\b\d+\b", resize, value)
        for name, value in kernel.case.arguments
        if (name in constants and "Layout(" not in value) or "block_shape" in value
    }
    return Edit((tuple(sizes.items()), tuple(options)), numbers, arguments, options)


def _possible_sizes(kernel: Kernel) -> Iterator[ast.expr]:
    for call in itertools.filterfalse(is_layout, kernel.calls()):
        for argument in call_arguments(call):
            if isinstance(argument, ast.Tuple | ast.List):
                yield from argument.elts
            elif called_name(call) in _TAKE_SIZES:
                yield argument


def drop_dimensions(kernel: Kernel) -> Iterator[Edit]:
    """Remove dimensions from every shape at once, and from a block pointer's strides and offsets.

    [8, 16] → [], or [16], or [8]
    n.broadcast_to(8, 16) → n, or n.broadcast_to(16), or n.broadcast_to(8)
    """
    if kernel.is_gluon:  # a layout fixes the rank
        return
    shapes = dict(_shapes(kernel))
    rank = max(map(len, shapes.values()), default=0)
    least = _least_rank(kernel)
    for kept in (slice(0), slice(1, None), slice(-1)):  # none, all but the first, all but the last
        if len(range(rank)[kept]) >= least:
            nodes: dict[ast.AST, Replacement] = {
                node: _with_sizes(node, sizes[kept]) for node, sizes in shapes.items() if len(sizes) == rank
            }
            yield Edit((rank, kept.start, kept.stop), nodes)


def _shapes(kernel: Kernel) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    """Yield each list that has an item for each dimension, or the call that takes those as its arguments."""
    for call in kernel.calls():
        if called_name(call) in _TAKE_SHAPES:
            lists = [each for each in call_arguments(call) if isinstance(each, ast.Tuple | ast.List)]
            yield from ((each, each.elts) for each in lists)
            if called_name(call) == "broadcast_to" and all(isinstance(each, ast.Constant) for each in call.args):
                yield call, call.args


def _with_sizes(shape: ast.expr, sizes: list[ast.expr]) -> ast.expr:
    if isinstance(shape, ast.Call):
        return changed(shape, args=sizes) if sizes else operands(shape)[0]
    return ast.copy_location(ast.List(sizes, ast.Load()), shape)


def _least_rank(kernel: Kernel) -> int:
    """Return how many dimensions the operations of the kernel need."""
    calls = list(kernel.calls())
    if any(called_name(call).startswith("dot") for call in calls):
        return 2
    return 1 if any(takes_an_axis(call) and call in kernel.types for call in calls) else 0


def _constexpr_parameters(kernel: Kernel) -> set[str]:
    return {parameter.arg for parameter in parameters(kernel.entry) if is_constexpr(parameter)}


def use_plain_floats(kernel: Kernel) -> Iterator[Edit]:
    """Point at 32-bit floats, since few operations take 8-bit floats on every release and target.

    k[grid](p=Pointer('float8_e5m2')) → k[grid](p=Pointer('float32'))
    """
    if "float8" in kernel.case.source:  # such a pointer may yet take the place of a cast
        return
    for name, value in kernel.case.arguments:
        plain = re.sub(r"^Pointer\('float8\w+'", "Pointer('float32'", value)
        if plain != value:
            yield Edit(name, arguments={name: plain})


def drop_options(kernel: Kernel) -> Iterator[Edit]:
    """Remove an option of the launch, or a switch in the environment.

    k[grid](n=2, num_stages=3) → k[grid](n=2)
    """
    for name, _ in (*kernel.case.options, *kernel.case.environment):
        yield Edit(name, settings={name: None})


def drop_hints(kernel: Kernel) -> Iterator[Edit]:
    """Remove what Triton specializes on, and what a signature says besides its names.

    k[grid](n=4096) → k[grid](n=2), or k[grid](n=16)
    k[grid](p=Pointer('float32', address=8)) → k[grid](p=Pointer('float32'))
    @triton.jit(noinline=True) → @triton.jit
    """
    yield from _plain_arguments(kernel)
    for function in kernel.functions:
        yield from _plain_signature(function)
        if function is kernel.entry and function.args.defaults:
            yield Edit("defaults", dict.fromkeys(function.args.defaults, ()))


def _plain_arguments(kernel: Kernel) -> Iterator[Edit]:
    constants = _constexpr_parameters(kernel)
    for name, value in kernel.case.arguments:
        if value.isdigit() and int(value) > 2 and name not in constants:
            yield Edit((name, 2), arguments={name: "2"})
            if int(value) > 16 and int(value) % 16 == 0:  # this keeps the hint that it is a multiple of 16
                yield Edit((name, 16), arguments={name: "16"})
        elif value != (plain := re.sub(r"(Pointer\('\w+'), [^()]*\)", r"\1)", value)):
            yield Edit(name, arguments={name: plain})


def _plain_signature(function: ast.FunctionDef) -> Iterator[Edit]:
    for decorator in function.decorator_list:
        if isinstance(decorator, ast.Call):
            yield swap(decorator, decorator.func)
    for parameter in parameters(function):
        if parameter.annotation and not is_constexpr(parameter):
            yield swap(parameter.annotation, ())
