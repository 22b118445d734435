"""Passes that shorten a call: its masks, its other arguments, and its spelling."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from triton_repro.lang.python.syntax import called_name, changed, expression, is_layout, language_function, place, text
from triton_repro.reducer.python.kernel import Edit, Kernel, swap
from triton_repro.reducer.python.passes.layouts import required_parameters
from triton_repro.reducer.python.types import Tensor

# How many positional arguments a call needs, where more may follow.
_REQUIRED = {
    **dict.fromkeys(["load", "sum", "max", "min", "cumsum", "cumprod", "sort", "flip", "softmax", "trans"], 1),
    **dict.fromkeys(["store", "dot", "argmax", "argmin", "cast", "arange", "zeros"], 2),
    **dict.fromkeys(["full", "allocate_shared_memory"], 3),
    "dot_scaled": 6,
}
_METHODS = {"cast": "to", **{name: name for name in ("reshape", "broadcast_to", "permute", "trans", "expand_dims")}}
_MASKS = ("mask", "other", "boundary_check", "padding_option")
_NEEDED_KEYWORDS = ("dtype", "shape", "value", "combine_fn", "strides", "offsets", "block_shape", "order", "base")
# The parameters that mean the same by position in every release, and are as clear without their names.
_ORDER = {
    **dict.fromkeys(["sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod"], "input axis"),
    **dict.fromkeys(["reduce", "associative_scan"], "input axis combine_fn"),
    "gather": "src index axis",
    "arange": "start end layout",
    "zeros": "shape dtype layout",
    "full": "shape value dtype layout",
    "convert_layout": "value layout",
    "allocate_shared_memory": "element_ty shape layout",
    "make_block_ptr": "base shape strides offsets block_shape order",
    "make_tensor_descriptor": "base shape strides block_shape",
}


def _optional_arguments(call: ast.Call) -> list[ast.expr]:
    """Return the positional arguments that a function of Triton's can do without."""
    name = language_function(call)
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
    for call in itertools.filterfalse(is_layout, kernel.calls()):
        keywords = [keyword for keyword in call.keywords if keyword.arg not in _NEEDED_KEYWORDS]
        for argument in [*keywords, *_optional_arguments(call)[-1:]]:
            yield swap(argument, ())


def drop_keywords(kernel: Kernel) -> Iterator[Edit]:
    """Pass arguments by position, where that is as clear.

    tl.sum(x, axis=0) → tl.sum(x, 0)
    """
    for call in kernel.calls():
        given = {keyword.arg: keyword for keyword in call.keywords}
        next_parameters = _parameters_in_order(call)[len(call.args) :]
        moved = [given[name] for name in itertools.takewhile(given.__contains__, next_parameters)]
        if moved:
            rest = [keyword for keyword in call.keywords if keyword not in moved]
            yield swap(call, changed(call, args=[*call.args, *(keyword.value for keyword in moved)], keywords=rest))


def _parameters_in_order(call: ast.Call) -> list[str]:
    return required_parameters(call) or _ORDER.get(language_function(call), "").split()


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

    tl.zeros((16,), tl.int32) → tl.zeros([16], tl.int32)
    a + (b + c) → a + b + c
    x = x + y → x += y
    x[None, :] → x[None]
    """
    for node in kernel.nodes():
        match node:
            case ast.Call(ast.Attribute(ast.Name("tl" | "gl"), "zeros" | "full"), [ast.Tuple([size]) as shape, *_]):
                yield swap(shape, expression("[SIZE]", shape, SIZE=size))
            case ast.BinOp(first, ast.Add(), ast.BinOp(second, ast.Add(), third)):
                yield swap(node, expression("A + B + C", node, A=first, B=second, C=third))
            case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if name == left:
                yield swap(node, ast.copy_location(ast.AugAssign(target, operator, right), node))
            case ast.Subscript(_, ast.Tuple([ast.Constant(None) as new_axis, ast.Slice(None, None, None)]) as index):
                yield swap(index, new_axis)


def use_methods(kernel: Kernel) -> Iterator[Edit]:
    """Call a tensor's method in place of a function, where every release has that method.

    tl.cast(x, tl.float16) → x.to(tl.float16)
    tl.reshape(x, (4, 4)) → x.reshape(4, 4)
    tl.trans(a) → a.T
    x.expand_dims(0) → x[None]
    """
    for call in kernel.calls():
        name = called_name(call)
        receiver, *arguments = call.args if language_function(call) and call.args else _receiver_and_arguments(call)
        if name not in _METHODS or not isinstance(kind := kernel.types.get(receiver), Tensor):
            continue
        match name, arguments, call.keywords:
            case "trans", [], [] if len(kind.shape) == 2:
                yield swap(call, expression("X.T", call, X=receiver))
            case "expand_dims", [ast.Constant(0)], []:
                yield swap(call, expression("X[None]", call, X=receiver))
            case "expand_dims", [ast.Constant(1)], [] if len(kind.shape) == 1:
                yield swap(call, expression("X[:, None]", call, X=receiver))
            case _, [ast.Tuple(items) | ast.List(items)], _ if name != "expand_dims":
                yield swap(call, changed(call, func=expression(f"X.{name}", call, X=receiver), args=items))
            case _:
                method = expression(f"X.{_METHODS[name]}", call, X=receiver)
                yield swap(call, changed(call, func=method, args=arguments))


def _receiver_and_arguments(call: ast.Call) -> list[ast.expr]:
    return [call.func.value if isinstance(call.func, ast.Attribute) else call.func, *call.args]


def use_zeros(kernel: Kernel) -> Iterator[Edit]:
    """Fill a constant tensor with zeros. This comes late, since arithmetic on zeros folds away.

    tl.full([16], 1, tl.int32) → tl.zeros([16], tl.int32)
    """
    for call in kernel.calls():
        if language_function(call) == "full" and len(call.args) > 1:
            shape, _, *rest = call.args
            yield swap(call, changed(call, func=changed(call.func, attr="zeros"), args=[shape, *rest]))
