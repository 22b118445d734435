"""Passes over Gluon's layouts, wherever they are written: in a function, in a global, or in the kernel's call."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator

from triton_repro.lang.python.syntax import (
    Replacement,
    called_name,
    descendants,
    expression,
    is_layout,
    place,
    rebuilt,
    text,
)
from triton_repro.model.python_text import parse_module
from triton_repro.reducer.python.kernel import Edit, Kernel

# The parameters that have no default, and mean the same by position in every release.
_REQUIRED = {
    "BlockedLayout": "size_per_thread threads_per_warp warps_per_cta order",
    "SliceLayout": "dim parent",
    "DotOperandLayout": "operand_index parent k_width",
    "DistributedLinearLayout": "reg_bases lane_bases warp_bases block_bases shape",
    "NVMMADistributedLayout": "version warps_per_cta instr_shape",
    "SwizzledSharedLayout": "vec per_phase max_phase order",
    "NVMMASharedLayout": "swizzle_byte_width element_bitwidth rank",
}
# The value that asks for nothing special. Other parameters must agree with the warps, a shape or a dtype.
_PLAIN_VALUES = {"size_per_thread": 1, "vec": 1, "per_phase": 1, "max_phase": 1, "swizzle_byte_width": 0}

_Changes = dict[ast.AST, Replacement]
_MakeEdit = Callable[[Hashable, _Changes], Edit]


def required_parameters(call: ast.Call) -> list[str]:
    """Name the parameters that a layout must have, in order. Return none for a call that is no known layout."""
    return _REQUIRED.get(called_name(call), "").split()


def drop_layout_arguments(kernel: Kernel) -> Iterator[Edit]:
    """Remove an argument of a layout that has a default.

    gl.NVMMASharedLayout(128, 16, rank=2, transposed=True) → gl.NVMMASharedLayout(128, 16, rank=2)
    k[grid](layout=gl.NVMMASharedLayout(128, 16, 2, True)) → k[grid](layout=gl.NVMMASharedLayout(128, 16, 2))
    """
    for call, edit in _layouts(kernel):
        required = required_parameters(call)
        keywords = [keyword for keyword in call.keywords if keyword.arg not in required]
        last = call.args[len(required) :][-1:] if required else []
        for argument in [*keywords, *last]:
            yield edit((place(call), text(argument)), {argument: ()})


def simplify_layouts(kernel: Kernel) -> Iterator[Edit]:
    """Give each thread one element, and take the swizzle out of shared memory.

    gl.BlockedLayout([4], [32], [4], [0]) → gl.BlockedLayout([1], [32], [4], [0])
    k[grid](layout=gl.NVMMASharedLayout(128, 16, 2)) → k[grid](layout=gl.NVMMASharedLayout(0, 16, 2))
    """
    for call, edit in _layouts(kernel):
        given = dict(zip(required_parameters(call), call.args, strict=False))
        given.update((keyword.arg or "", keyword.value) for keyword in call.keywords)
        for name, plain in _PLAIN_VALUES.items():
            parts = descendants(given[name]) if name in given else ()
            numbers = [node for node in parts if isinstance(node, ast.Constant) and node.value != plain]
            if numbers:
                yield edit((place(call), name), {node: expression(str(plain), node) for node in numbers})


def _layouts(kernel: Kernel) -> Iterator[tuple[ast.Call, _MakeEdit]]:
    """Yield each call that makes a layout, with a function that turns changes of its nodes into an edit."""
    if not kernel.is_gluon:
        return
    yield from ((call, Edit) for call in _layouts_in(kernel.tree))
    for name, value in kernel.case.arguments:
        tree = parse_module(value)
        yield from ((call, functools.partial(_of_argument, name, tree)) for call in _layouts_in(tree))


def _layouts_in(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in descendants(tree) if isinstance(node, ast.Call) and is_layout(node))


def _of_argument(name: str, tree: ast.AST, key: Hashable, changes: _Changes) -> Edit:
    return Edit((name, key), arguments={name: text(rebuilt(tree, changes))})
