"""Registers a kernel under the device's dispatch key for each of torch's operators that needs one.

Everything above that is torch's own: autograd, autocast, composite operators, and the kernels that a library puts in
the place of these.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from . import memory, unwritten
from .compute import Call
from .memory import DEVICE
from .schemas import Operator

_COMPOSITE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
# These count as composite, but go to the device's own code without the dispatcher.
_NOT_REALLY_COMPOSITE = ("copy_", "convolution", "_convolution", "convolution_backward")
_NAMESPACES = ("aten", "c10d")

_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
_libraries: list[Any] = []  # a registration lasts as long as its library
_registered_by_torch = frozenset(torch.library._impls)


def install() -> None:
    key = DEVICE.type.upper()
    names = _operators_to_serve(key)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a build for GPUs has kernels there already
        for namespace in _NAMESPACES:
            # torch.library would refuse a library's later kernel for the same operator.
            library = torch._C._dispatch_library("IMPL", namespace, key)
            _libraries.append(library)
            for name in names:
                if name.startswith(f"{namespace}::"):
                    library.impl(name, key, functools.partial(_run, name))
    for name in _NOT_REALLY_COMPOSITE:
        _catch_redispatch(name)


def _catch_redispatch(name: str) -> None:
    """Serve a library that hands a call back to torch by asking for the composite kernel."""
    operator = getattr(torch.ops.aten, name).default
    real_redispatch = operator.redispatch

    def redispatch(keys: Any, /, *args: Any, **keywords: Any) -> Any:
        if keys.highestPriorityTypeId() == torch._C.DispatchKey.Undefined and any(map(memory.is_on_device, args)):
            return _run(f"aten::{name}", *args, **keywords)
        return real_redispatch(keys, *args, **keywords)

    operator.redispatch = redispatch


def are_overridden() -> bool:
    """Tell whether a library has replaced some of the device's kernels, so that torch's own functions may launch."""
    added = torch.library._impls - _registered_by_torch
    return any(name.startswith("aten/") and name.endswith(f"/{DEVICE.type.upper()}") for name in added)


def _operators_to_serve(key: str) -> list[str]:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    composite = {name for each in _COMPOSITE for name in registered(each)}
    names = set(torch._C._dispatch_get_all_op_names()) - composite
    return sorted(names.union(registered("CPU"), registered(key), (f"aten::{name}" for name in _NOT_REALLY_COMPOSITE)))


def _run(name: str, /, *args: Any, **keywords: Any) -> Any:
    compiler = _set_compiler(None)  # Dynamo must not trace a kernel
    try:
        with memory.unobserved():
            return _kernel_for(name)(*args, **keywords)
    finally:
        _set_compiler(compiler)


@functools.cache
def _kernel_for(name: str) -> Callable[..., Any]:
    if name in _KERNELS:
        return _KERNELS[name]
    namespace, _, full_name = name.partition("::")
    packet, _, overload = full_name.partition(".")
    operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    if packet.startswith(("_use_cudnn", "_use_miopen")):
        return lambda *_, **__: False
    if operator.is_view or packet in ("set_", "is_set_to"):  # these touch no data
        return functools.partial(operator._op_dk, torch._C.DispatchKey.CPU)
    described = Operator(operator)
    return lambda *args, **keywords: Call(described, args, keywords).run()


def _empty(size: Any, *, dtype: Any = None, memory_format: Any = None, **_: Any) -> Any:
    return memory.uploaded(torch.empty(size, dtype=dtype, memory_format=memory_format, device="meta"))


def _empty_strided(size: Any, stride: Any, *, dtype: Any = None, **_: Any) -> Any:
    return memory.uploaded(torch.empty_strided(size, stride, dtype=dtype, device="meta"))


def _set_to_nothing(tensor: Any) -> Any:
    memory.place(tensor, memory.Memory(0).new_storage(), 0, (0,), (1,))
    return tensor


def _item(tensor: Any) -> Any:
    if memory.memory_of(tensor).is_unwritten:
        unwritten.note_use(is_whole=memory.is_whole(tensor.dtype))
    return torch._C.TensorBase.item(memory.on_host(tensor))


_KERNELS: dict[str, Callable[..., Any]] = {
    "aten::empty.memory_format": _empty,
    "aten::empty_strided": _empty_strided,
    "aten::resize_": memory.resize,
    "aten::set_": _set_to_nothing,
    "aten::_local_scalar_dense": _item,
    "aten::record_stream": lambda *_: None,
}
