"""Triton's interpreter, fixed where it differs from a compiled kernel. The patches last until the process ends."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import functools
import importlib
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from ..shared import compat
from . import parts

_AS_IN_TORCH = "ceil cos erf exp exp2 expm1 floor log log1p log2 pow rsqrt sin sqrt tanh trunc".split()  # noqa: SIM905


class Condition(NamedTuple):
    """A test of a tensor in an `if` or a `while`."""

    frame: FrameType
    holds: bool
    lanes: int


class _Number:
    """An argument, typed as by the JIT. That writes an annotation such as `n: tl.int64` as `i64`."""

    def __init__(self, value: float, annotation: str = "") -> None:
        self.value = value
        self.widest = _widest_type(value)
        self.dtype = tl.dtype(_annotated_type(annotation) or _default_type(value))


def _widest_type(value: float) -> str:
    if isinstance(value, float):
        return "float64"
    return "int64" if value < 2**63 else "uint64"


def _default_type(value: float) -> str:
    if isinstance(value, float):
        return "fp32"
    if isinstance(value, bool):
        return "int1"
    return "int32" if -(2**31) <= value < 2**31 else _widest_type(value)


def _annotated_type(annotation: str) -> str:
    """Return the name that `tl.dtype` takes: `i64` → `int64`, `u8` → `uint8`, `u1` → `int1`."""
    signed = re.sub(r"^i(?=\d)|^u(?=1$)", "int", annotation)
    return re.sub(r"^u(?=\d)", "uint", signed)


class Interpreter:
    def __init__(self) -> None:
        self.module: Any = importlib.import_module("triton.runtime.interpreter")
        self.builder = self.module.interpreter_builder
        # Our stand-ins for most of libdevice give rough values, which mislead once one decides something.
        self.rough = False
        self.misled = False
        if not self._loads_truly():
            raise RuntimeError("this Triton's interpreter does not work with this NumPy")
        np.seterr(all="ignore")
        self.on_condition: Callable[[Condition], None] = lambda _: None
        # These take handles: of a pointer argument, of what decides a branch or a loop, and of a call of libdevice.
        self.on_pointer: Callable[[Any], None] = lambda _: None
        self.on_control: Callable[[Any], None] = lambda _: None
        self.on_libdevice: Callable[[tuple[Any, ...], Any], None] = lambda *_: None
        self._save_time()
        parts.fix_bfloat16()
        self._pass_over_nan()
        self._pad_descriptors_with_zeros()
        self._spell_out_logic()
        self._stand_in_for_libdevice()

    def _loads_truly(self) -> bool:
        """Try a load. An interpreter that was built for NumPy 1 silently reads wrong values under NumPy 2."""
        values = np.array([3, 5], np.int32)
        addresses = np.array([values.ctypes.data, values.ctypes.data + 4], np.uint64)
        loaded = self.module._interpreter.load(addresses, np.ones(2, bool), np.zeros_like(values), values.dtype)
        return bool((loaded == values).all())

    def _save_time(self) -> None:
        """Leave out overflow checks whose results nothing reads, and multiply float16 matrices with BLAS."""
        if hasattr(self.builder.options, "sanitize_overflow"):
            self.builder.options = dataclasses.replace(self.builder.options, sanitize_overflow=False)
        real_dot = self.builder.create_dot

        def dot(left: Any, right: Any, total: Any, *rest: Any) -> Any:
            if not left.data.dtype == right.data.dtype == total.data.dtype == np.float16:
                return real_dot(left, right, total, *rest)
            product = left.data.astype(np.float32) @ right.data.astype(np.float32)
            return self.module.TensorHandle(product.astype(np.float16) + total.data, total.dtype.scalar)

        self.builder.create_dot = dot

    def _pass_over_nan(self) -> None:
        """Make `tl.maximum` and `tl.minimum` ignore a NaN, as they do unless they are told otherwise."""
        self.builder.create_maxnumf = lambda left, right: self.builder.binary_op(left, right, np.fmax)
        self.builder.create_minnumf = lambda left, right: self.builder.binary_op(left, right, np.fmin)

    def _pad_descriptors_with_zeros(self) -> None:
        """Make a descriptor give zeros past its shape, as a GPU does. Older interpreters give those lanes no value."""
        real_load = getattr(self.builder, "create_descriptor_load", None)
        if real_load is None:
            return

        def load(descriptor: Any, indices: Any, *rest: Any, **keywords: Any) -> Any:
            if hasattr(descriptor, "padding"):
                return real_load(descriptor, indices, *rest, **keywords)
            pointers, mask = descriptor.materialize_pointers(indices)
            kind = pointers.get_element_ty()
            zeros = self.module.TensorHandle(np.zeros(pointers.data.shape, self.module._get_np_dtype(kind)), kind)
            return self.builder.create_masked_load(pointers, mask, zeros, None, None, is_volatile=False)

        self.builder.create_descriptor_load = load

    def take_over(self, script: Any, on_patch: Callable[[], None], on_launch: Callable[[Any], tuple[int]]) -> None:
        """Make a script's kernels run here.

        `on_patch` is called each time that Triton patches its language anew. `on_launch` may swap the grid.
        """
        vars(script).update(range=self._range, min=_builtin(min, "minimum"), max=_builtin(max, "maximum"))
        interpreter = self.module
        function = compat.jit_module().JITFunction
        interpreted = functools.cache(interpreter.InterpretedFunction)
        patch_language = interpreter._patch_lang
        convert = interpreter._implicit_cvt
        patched = set()

        def patch_once(fn: Any) -> Any:
            if id(fn.__globals__) in patched:
                return None
            patched.add(id(fn.__globals__))
            scope = patch_language(fn)
            self._fix_language()
            on_patch()
            return scope

        def run(this: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
            call = this.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in this.arg_names})
            call.apply_defaults()
            for parameter in this.params:
                value = call.arguments[parameter.name]
                if isinstance(value, (int, float)) and re.fullmatch(r"(?:[iu]|fp|bf)\d+", parameter.annotation_type):
                    call.arguments[parameter.name] = _Number(value, parameter.annotation_type)
            interpreted(this.fn)[on_launch(grid)](*call.args, **call.kwargs)

        def as_in_a_kernel(argument: Any) -> Any:
            """Type a number. The interpreter ignores annotations, leaves floats to Python, and keeps 3e9 in 32 bits."""
            number = _Number(argument) if isinstance(argument, (int, float)) else argument
            if not isinstance(number, _Number):
                converted = convert(argument)
                if hasattr(argument, "data_ptr"):
                    self.on_pointer(converted.handle)
                return converted
            handle = interpreter.TensorHandle(np.array([number.value], number.widest), getattr(tl, number.widest))
            return tl.tensor(handle, handle.dtype).to(number.dtype)

        interpreter._implicit_cvt = as_in_a_kernel
        interpreter._patch_lang = patch_once
        function.__get__ = lambda this, owner, _: this if owner is None else functools.partial(this, owner)  # x.sum()
        function.run = run
        function.__call__ = lambda this, *args, **kwargs: interpreted(this.fn)(*args, **kwargs)

    def _spell_out_logic(self) -> None:
        """Make `and` and `or` between tensors work lane by lane, as they do in a kernel."""
        transformer = getattr(self.module, "ASTTransformer", None)
        if transformer is None:
            return

        def visit_logic(this: Any, node: ast.BoolOp) -> Any:
            operands = ", ".join("lambda: 0" for _ in node.values)
            call: Any = ast.parse(f"_logic({operands}, is_and={isinstance(node.op, ast.And)})").body[0]
            for part in ast.walk(call):
                ast.copy_location(part, node)
            for function, value in zip(call.value.args, node.values):
                function.body = this.visit(value)
            return call.value

        logic = type("Logic", (ast.NodeTransformer,), {"visit_BoolOp": visit_logic})()
        builtins._logic = _logic  # type: ignore[attr-defined]  # Triton's own helpers are rewritten too
        transformer.visit_Module = lambda this, module: this.generic_visit(logic.visit(module))

    def _range(self, *bounds: Any, step: Any = None, **_: Any) -> Iterator[Any]:
        """Count as a compiled kernel does, with a tensor."""
        wide = any(isinstance(bound, tl.tensor) and bound.dtype.primitive_bitwidth > 32 for bound in bounds)
        dtype = tl.int64 if wide else tl.int32
        native = np.int64 if wide else np.int32
        if step is not None:
            bounds = (0, *bounds, step)[-3:]
        for number in range(*bounds):
            yield tl.tensor(self.module.TensorHandle(np.array([number], native), dtype), dtype)

    def _stand_in_for_libdevice(self) -> None:
        """Compute libdevice's common functions with torch. The others return their first argument."""

        def stand_in(name: str, first: Any, *rest: Any) -> Any:
            plain = re.sub(r"^fast_(.*)f$", r"\1", name)
            if plain in _AS_IN_TORCH and first.dtype.is_floating():
                operands = (
                    torch.as_tensor(each.handle.data if isinstance(each, tl.tensor) else each)
                    for each in (first, *rest)
                )
                data = getattr(torch, plain)(*operands).numpy().astype(first.handle.data.dtype)
                if data.shape == first.handle.data.shape:
                    result = self.module.TensorHandle(data, first.dtype.scalar)
                    self.on_libdevice(tuple(getattr(each, "handle", each) for each in (first, *rest)), result)
                    return tl.tensor(result, first.type)
            self.rough = True
            self.misled |= not first.dtype.is_floating()
            return first

        for name in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
            with contextlib.suppress(ImportError):
                module = importlib.import_module(name)
                functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
                vars(module).update({key: functools.partial(stand_in, key) for key in functions})

    def _fix_language(self) -> None:
        def truth(tensor: Any) -> bool:
            if sys._getframe(1).f_code.co_filename.endswith(("/semantic.py", "/core.py", "/runtime/interpreter.py")):
                return True  # Triton asks whether an argument was given
            self.misled |= tensor.handle.data.size > 1
            holds = bool(tensor.handle.data.all())
            self.on_control(tensor.handle)
            self.on_condition(Condition(sys._getframe(1), holds, tensor.handle.data.size))
            return holds

        def index(tensor: Any) -> int:
            self.on_control(tensor.handle)
            return int(tensor.handle.data.item())

        tl.range = self._range
        tl.tensor.__index__ = index
        tl.tensor.__bool__ = truth


def _builtin(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return a function that is `tl.<name>` for tensors, and Python's `plain` for other values."""

    def either(*values: Any) -> Any:
        on_tensors = any(isinstance(value, tl.tensor) for value in values)
        return functools.reduce(getattr(tl, name), values) if on_tensors else plain(*values)

    return either


def _logic(*operands: Callable[[], Any], is_and: bool) -> Any:
    """Compute `a and b` or `a or b`. Plain values cut it short, as in Python."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    return functools.reduce(operator.and_ if is_and else operator.or_, tensors) if tensors else value
