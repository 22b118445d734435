"""Tells torch's C++ side that the device is there: autograd, indexing, pinned memory and `torch.accelerator` ask it.

torch reaches a device through two C++ objects, a guard and hooks. Each gets a table of virtual methods in which the
methods that would call a driver return a constant. The order of the methods is read from torch's own headers.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from typing import Any

import torch

from .vtables import WORD, Method, changed_table, lasting_copy, virtual_methods_in

DEVICE_TYPES = {"cpu": 0, "cuda": 1, "xpu": 12}  # c10::DeviceType
_TORCH = os.path.dirname(torch.__file__)
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_CPU_ALLOCATOR = "_ZN3c1022GetDefaultCPUAllocatorEv"  # c10::GetDefaultCPUAllocator()
_HOOKS = {"cuda": "_ZN2at6detail12getCUDAHooksEv", "xpu": "_ZN2at6detail11getXPUHooksEv"}  # at::detail::get...Hooks()
_START_OF_A_STORAGE = 80  # the bytes of a c10::StorageImpl among which is the address of its allocator
_ONE_AS_A_DOUBLE = 0x3FF0_0000_0000_0000


def install(kind: str) -> None:
    _install_guard(kind)
    yes = ("isBuilt", "isAvailable", f"has{kind.upper()}", "hasPrimaryContext", "deviceCount", "getNumGPUs")
    answers = {
        **dict.fromkeys(yes, 1),
        **dict.fromkeys(("getCurrentDevice", "current_device", "exchangeDevice", "maybeExchangeDevice"), 0),
        "getPinnedMemoryAllocator": _pinning_allocator(),
        "getDeviceFromPtr": DEVICE_TYPES[kind],
    }
    for each in _HOOKS:  # torch allows only one accelerator, so one that it was built for must go
        _install_hooks(each, answers if each == kind else {})


@functools.cache
def _pinning_allocator() -> int:
    """Return a copy of the CPU's allocator, which has no state. Its address tells pinned storages from others."""
    return lasting_copy(ctypes.string_at(_call(_library("libc10.so"), _CPU_ALLOCATOR), WORD))


def is_pinned(storage: Any) -> bool:
    return struct.pack("P", _pinning_allocator()) in ctypes.string_at(storage._cdata, _START_OF_A_STORAGE)


def _install_guard(kind: str) -> None:
    methods = _virtual_methods("c10/core/impl/DeviceGuardImplInterface.h", "DeviceGuardImplInterface")
    # A Device is a byte for its type and one for its index, and a Stream is a Device and an id. Both of those are 0.
    answers = {each.name: DEVICE_TYPES[kind] for each in methods if each.result in ("DeviceType", "Device", "Stream")}
    answers.update(deviceCount=1, queryEvent=1, queryStream=1, elapsedTime=_ONE_AS_A_DOUBLE)
    guards = (ctypes.c_void_p * (DEVICE_TYPES[kind] + 1)).in_dll(_library("libc10.so"), _GUARDS)
    table = changed_table(guards[DEVICE_TYPES["cpu"]] or 0, methods, answers)
    guards[DEVICE_TYPES[kind]] = lasting_copy(struct.pack("P", table))


def _install_hooks(kind: str, answers: dict[str, int]) -> None:
    name = f"{kind.upper()}HooksInterface"
    inherited = _virtual_methods("ATen/detail/AcceleratorHooksInterface.h", "AcceleratorHooksInterface")
    overridden = {method.name for method in inherited}
    own = [method for method in _virtual_methods(f"ATen/detail/{name}.h", name) if method.name not in overridden]
    hooks = _call(_library("libtorch_cpu.so"), _HOOKS[kind])
    ctypes.c_void_p.from_address(hooks).value = changed_table(hooks, inherited + own, answers)


def _virtual_methods(header: str, class_name: str) -> list[Method]:
    with open(os.path.join(_TORCH, "include", header), encoding="utf-8") as file:
        return virtual_methods_in(file.read(), class_name, has_rocm=_was_built_for_rocm())


def _was_built_for_rocm() -> bool:
    return os.path.exists(os.path.join(_TORCH, "lib", "libtorch_hip.so"))


def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)  # torch has loaded it, wherever it lies


def _call(library: ctypes.CDLL, symbol: str) -> int:
    """Call a C++ function that takes nothing, and return the address that it gives."""
    return int(ctypes.CFUNCTYPE(ctypes.c_void_p)((symbol, library))())
