"""The device's memory, which is really the host's, and plain tensors over it that carry the device's dispatch keys."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..shared import settings
from . import checks, native
from .for_triton import torch_device_type

DEVICE = torch.device(torch_device_type(), 0)
CPU = torch.device("cpu")
_ALIGNMENT = 512  # as torch's allocator for GPUs gives. Triton specialises kernels on it
_MAPPED_FROM = 1 << 18  # bytes. A mapping costs nothing until it is touched
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE
_LARGEST_HARMLESS = 1 << 16  # as a size or an index
_LONGEST_TABLE = 4096  # of addresses, as a grouped matrix product takes

_Key = torch._C.DispatchKey
_aten = torch.ops.aten
_storage_at = torch._C._construct_storage_from_data_pointer
by_address: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()


class Memory:
    """One allocation. It starts as zeros."""

    is_unwritten = False  # it holds values that were skipped, or that derive from such
    is_blank = True  # nothing has been put into it

    def __init__(self, size: int) -> None:
        if size > settings.fake_device()["memory_gib"] << 30:
            message = f"{DEVICE.type.upper()} out of memory. Tried to allocate {size / 2**30:.2f} GiB."
            raise torch.cuda.OutOfMemoryError(message)
        self.size = size
        self.address = 0
        buffer: Any = None
        if size:
            buffer = _zeros(size + _ALIGNMENT)
            start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            self.address = start + -start % _ALIGNMENT
            by_address[self.address] = self
        self.on_host = _storage_at(self.address, CPU, size)
        self.on_host.buffer = buffer  # a storage that is made from an address does not own it

    def new_storage(self) -> Any:
        storage = _storage_at(self.address, DEVICE, self.size)
        storage.memory = self
        return storage


def _zeros(size: int) -> bytearray | mmap.mmap:
    return bytearray(size) if size < _MAPPED_FROM else mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)


def install() -> None:
    """Let programs make and resize a storage on the device, as `torch.load` and `copy.deepcopy` do."""
    real_new = torch._C.StorageBase.__new__
    real_resize = torch.UntypedStorage.resize_

    def new(cls: Any, *args: Any, **keywords: Any) -> Any:
        device = keywords.get("device")
        if device is None or torch.device(device).type != DEVICE.type:
            return real_new(cls, *args, **keywords)
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=DEVICE).untyped_storage()
        return Memory(args[0] if args else 0).new_storage()

    def resize(storage: Any, size: int) -> Any:
        fits = storage.device == DEVICE and size <= storage.nbytes()  # sharded training frees and refills storages
        return storage if fits else real_resize(storage, size)

    torch.UntypedStorage.__new__ = staticmethod(new)
    torch.UntypedStorage.resize_ = resize
    torch.Tensor.is_pinned = lambda tensor, *_, **__: tensor.is_cpu and native.is_pinned(tensor.untyped_storage())


@functools.cache
def _plain_keys() -> tuple[Any, Any]:
    """Return the dispatch keys to include and to exclude, so that a call goes straight to its kernel."""
    excluded = torch._C.DispatchKeySet(_Key.Python)
    for key in ("PythonTLSSnapshot", "AutogradFunctionality", "AutogradOther", "ADInplaceOrView", "AutocastCPU"):
        excluded = excluded.add(getattr(_Key, key))
    return torch._C.DispatchKeySet(_Key.BackendSelect), excluded


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide what follows from autograd, autocast and the program's modes. The functions below need that."""
    with torch._C.DisableTorchFunction(), torch._C._ForceDispatchKeyGuard(*_plain_keys()):
        yield


def is_on_device(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE.type


def memory_of(tensor: Any) -> Memory:
    storage = tensor.untyped_storage()
    if not hasattr(storage, "memory"):  # another library made it from an address, as with DLPack
        storage.memory = Memory(0)
        storage.memory.is_blank = False
        storage.memory.on_host = _storage_at(storage.data_ptr(), CPU, storage.nbytes())
    memory: Memory = storage.memory
    return memory


def new_tensor(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    """Return a tensor of zeros on the device."""
    tensor = _empty_view(_prototype(dtype, is_inference=torch.is_inference_mode_enabled()))
    place(tensor, Memory(span(shape, strides) * dtype.itemsize).new_storage(), 0, shape, strides)
    return tensor


def place(tensor: Any, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> None:
    """Point a tensor at a storage. The CPU's kernel for that touches no data, so it serves any device."""
    _aten.set_.source_Storage_storage_offset._op_dk(_Key.CPU, tensor, storage, offset, shape, strides)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Return how many elements a storage needs for this layout."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


@functools.cache
def _prototype(dtype: Any, *, is_inference: bool) -> Any:
    """Return an empty tensor with the dispatch keys of the device, and of the mode that is on.

    Only a subclass can be made on a device without its allocator. A view of that is a plain tensor.
    """
    subclass = type("Prototype", (torch.Tensor,), {"__torch_dispatch__": classmethod(lambda *_: NotImplemented)})
    return _empty_view(torch.Tensor._make_wrapper_subclass(subclass, (0,), dtype=dtype, device=DEVICE))


def _empty_view(tensor: Any) -> Any:
    return _aten.as_strided.default._op_dk(_Key.CPU, tensor, (0,), (1,), 0)


def on_host(tensor: Any) -> Any:
    """Return a CPU tensor that shares the memory of a tensor on the device."""
    alias = torch.empty(0, dtype=tensor.dtype)
    alias.set_(memory_of(tensor).on_host, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj():
        torch._C._set_conj(alias, True)  # noqa: FBT003 - it takes no keyword
    return alias._neg_view() if tensor.is_neg() else alias


def uploaded(tensor: Any) -> Any:
    """Return a tensor on the device with the layout of this one, and with its values if it has any."""
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise NotImplementedError("With --target, the device has no sparse, quantized or nested tensors.")
    result = new_tensor(tensor.shape, tensor.stride(), tensor.dtype)
    if not tensor.is_meta and not tensor._is_zerotensor():
        memory = memory_of(result)
        memory.is_blank = False
        values = tensor.resolve_conj().resolve_neg()
        ctypes.memmove(memory.address, values.data_ptr(), memory.size)
    return result


def is_whole(dtype: Any) -> bool:
    return not dtype.is_floating_point and not dtype.is_complex


def is_unwritten(tensor: Any) -> bool:
    return is_on_device(tensor) and memory_of(tensor).is_unwritten


def mark_unwritten(tensor: Any) -> None:
    """Note that a tensor's values mean nothing. Integers that would do harm as a size or an index become 0."""
    checks.note_uncomputed()
    memory = memory_of(tensor)
    memory.is_unwritten = True
    if not memory.is_blank and tensor.dtype in (torch.int32, torch.int64):
        values = on_host(tensor).as_strided((span(tensor.shape, tensor.stride()),), (1,))
        if tensor.numel() <= len(values):  # unless it is expanded, leave the elements between its own alone
            values = on_host(tensor)
        values.masked_fill_((values < 0) | (values > _LARGEST_HARMLESS), 0)


def resize(tensor: Any, size: Sequence[int], *, memory_format: Any = None) -> Any:
    """Do what `resize_` does. A tensor that outgrows its storage gets a new one, which its views do not follow."""
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    strides = torch.empty(size, memory_format=memory_format, device="meta").stride()
    storage = tensor.untyped_storage()
    needed = (tensor.storage_offset() + span(size, strides)) * tensor.element_size()
    if needed > storage.nbytes():
        new = Memory(needed)
        new.is_unwritten = memory_of(tensor).is_unwritten
        new.is_blank = memory_of(tensor).is_blank
        ctypes.memmove(new.address, storage.data_ptr(), storage.nbytes())
        storage = new.new_storage()
    place(tensor, storage, tensor.storage_offset(), size, strides)
    return tensor


def _has_memory(value: object) -> bool:
    """Tell a real tensor on the device from anything else, a fake tensor included."""
    return is_on_device(value) and not torch._C._dispatch_keys(value).has(_Key.Python)


def are_all_written(values: Sequence[Any]) -> bool:
    """Tell whether these are tensors on the device, with values that were all computed."""
    with unobserved():
        return bool(values) and all(_has_memory(each) and not memory_of(each).is_unwritten for each in values)


def mark_arguments(written: Sequence[Any], others: Sequence[Any]) -> None:
    """Mark what a skipped launch may have written: these arguments, and what any table of addresses points to."""
    with unobserved():
        addresses = [value for value in written if type(value) is int]
        for table in filter(_has_memory, [*written, *others]):
            if table.dtype in (torch.int64, torch.uint64) and table.numel() <= _LONGEST_TABLE:
                addresses += torch._C.TensorBase.tolist(on_host(table).flatten())
        for memory in filter(None, map(by_address.get, set(addresses))):
            memory.is_unwritten = True
        for tensor in filter(_has_memory, written):
            mark_unwritten(tensor)
