"""Passes that shorten a call: its masks, its other arguments, and its spelling."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from triton_repro.lang.python.syntax import called_name, changed, expression, place, text
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.types import Tensor

# How many positional arguments a call needs, where more may follow.
_REQUIRED = {
    **dict.fromkeys(["load", "sum", "max", "min", "cumsum", "cumprod", "sort", "flip", "softmax", "trans"], 1),
    **dict.fromkeys(["store", "dot", "argmax", "argmin", "cast"], 2),
    "dot_scaled": 6,
}
_MASKS = ("mask", "other", "boundary_check", "padding_option")
_NEEDED_KEYWORDS = ("dtype", "shape", "value", "combine_fn", "strides", "offsets", "block_shape", "order", "base")
# The parameters that mean the same by position in every release, and are as clear without their names.
_ORDER = {
    **dict.fromkeys(["sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod"], "input axis"),
    **dict.fromkeys(["reduce", "associative_scan"], "input axis combine_fn"),
    "gather": "src index axis",
    "zeros": "shape dtype",
    "full": "shape value dtype",
    "make_block_ptr": "base shape strides offsets block_shape order",
    "make_tensor_descriptor": "base shape strides block_shape",
}


def _optional_arguments(call: ast.Call) -> list[ast.expr]:
    """Return the positional arguments that a function of Triton's can do without."""
    name = called_name(call)
    if not text(call.func).startswith("tl."):
        return []
    if name.startswith("atomic_") and name != "atomic_cas":
        return call.args[2:]
    return call.args[_REQUIRED[name] :] if name in _REQUIRED else []


def drop_masks(kernel: Kernel) -> Iterator[Edit]:
    """Remove the mask of a load, a store or an atomic, with the arguments that go with it.

    tl.load(pointers, mask=m, other=0) → tl.load(pointers)
    """
    for call in kernel.calls():
        name = called_name(call)
        if name in ("load", "store") or name.startswith("atomic_"):
            masks = [*_optional_arguments(call), *(keyword for keyword in call.keywords if keyword.arg in _MASKS)]
            if masks:
                yield Edit(place(call), dict.fromkeys(masks, ()))


def drop_arguments(kernel: Kernel) -> Iterator[Edit]:
    """Remove a keyword of a call, or its last optional argument.

    tl.dot(a, b, c, allow_tf32=False) → tl.dot(a, b, c), or tl.dot(a, b, allow_tf32=False)
    """
    for call in kernel.calls():
        keywords = [keyword for keyword in call.keywords if keyword.arg not in _NEEDED_KEYWORDS]
        for argument in [*keywords, *_optional_arguments(call)[-1:]]:
            yield swap(argument, ())


def drop_keywords(kernel: Kernel) -> Iterator[Edit]:
    """Pass arguments by position, where that is as clear.

    tl.sum(x, axis=0) → tl.sum(x, 0)
    """
    for call in kernel.calls():
        function = text(call.func)
        if not function.startswith("tl."):
            continue
        given = {keyword.arg: keyword for keyword in call.keywords}
        next_parameters = _ORDER.get(function.removeprefix("tl."), "").split()[len(call.args) :]
        moved = [given[name] for name in itertools.takewhile(given.__contains__, next_parameters)]
        if moved:
            rest = [keyword for keyword in call.keywords if keyword not in moved]
            yield swap(call, changed(call, args=[*call.args, *(keyword.value for keyword in moved)], keywords=rest))


def shorten_loops(kernel: Kernel) -> Iterator[Edit]:
    """Remove the start and the step of a loop, and use Python's own `range`.

    range(1, n, 4) → range(n), or range(1, n)
    tl.range(n) → range(n)
    """
    for _, loop in kernel.statements():
        if isinstance(loop, ast.For) and isinstance(call := loop.iter, ast.Call):
            if len(call.args) > 1:
                yield Edit((place(call), "stop"), dict.fromkeys([call.args[0], *call.args[2:]], ()))
            if len(call.args) > 2:
                yield swap(call.args[2], ())
            if text(call.func) != "range" and not call.keywords:
                yield swap(call.func, expression("range", call))


def shorter_spellings(kernel: Kernel) -> Iterator[Edit]:
    """Write the same thing in fewer tokens.

    tl.cast(x, tl.float16) → x.to(tl.float16)
    tl.full([16], 0, tl.int32) → tl.zeros([16], tl.int32)
    tl.zeros((16,), tl.int32) → tl.zeros([16], tl.int32)
    a + (b + c) → a + b + c
    x = x + y → x += y
    """
    for node in kernel.nodes():
        match node:
            case ast.Call(ast.Attribute(ast.Name("tl"), "cast"), [value, *rest]):
                if isinstance(kernel.types.get(value), Tensor):
                    yield swap(node, changed(node, func=expression("X.to", node, X=value), args=rest))
            case ast.Call(ast.Attribute(ast.Name("tl"), "full"), [shape, ast.Constant(0), *rest]):
                yield swap(node, changed(node, func=expression("tl.zeros", node), args=[shape, *rest]))
            case ast.Call(ast.Attribute(ast.Name("tl"), "zeros" | "full"), [ast.Tuple([size]) as shape, *_]):
                yield swap(shape, expression("[SIZE]", shape, SIZE=size))
            case ast.BinOp(first, ast.Add(), ast.BinOp(second, ast.Add(), third)):
                yield swap(node, expression("A + B + C", node, A=first, B=second, C=third))
            case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if name == left:
                yield swap(node, ast.copy_location(ast.AugAssign(target, operator, right), node))
