"""The memory behind a launch's arguments, as it was before the launch."""

from __future__ import annotations

import ctypes
import dataclasses
import gc
import hashlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch

_COPY_LIMIT = 4 << 30  # bytes for one launch; a buffer past it is known only by its size
_TABLE_LIMIT = 1 << 12
_ADDRESSES = range(1 << 40, 1 << 48)  # where drivers put a GPU's memory
_SAMPLED = 1 << 20


def tensors_in(value: Any) -> Iterator[Any]:
    """In the order in which standalone/arguments.py writes them."""
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
    elif hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        yield value
    elif dataclasses.is_dataclass(value) and hasattr(value, "block_shape"):
        yield from tensors_in(tuple(vars(value).values()))


class _Buffer:
    """A whole allocation, since a kernel may reach past the view that it is given."""

    def __init__(self, name: str, tensor: Any, room: int, in_graph: bool) -> None:
        storage = tensor.untyped_storage()
        raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        whole = storage.nbytes() % tensor.element_size() == 0 and not tensor.is_complex()
        self.name, self.address = name, storage.data_ptr()
        live = raw.view(tensor.dtype) if whole and raw.numel() else raw
        self.like, self.device = torch.empty_like(live, device="meta"), live.device  # the program may free it
        self.before = None
        if storage.nbytes() <= room:  # in a graph, each replay copies anew
            self.before = torch.empty(live.shape, dtype=live.dtype, device="cpu", pin_memory=in_graph)
            self.before.copy_(live, non_blocking=in_graph)
        self.table: list[str] | None = None  # what its elements point to, if they are addresses


class Snapshot:
    def __init__(self, arguments: list[Any], in_graph: bool) -> None:
        self._in_graph, self.written = in_graph, 0  # bytes
        self._buffers: dict[int, _Buffer] = {}
        for tensor in tensors_in(tuple(arguments)):
            self._buffer_of(_unwrapped(tensor))
        for buffer in () if in_graph else list(self._buffers.values()):
            self._follow_addresses(buffer)

    @property
    def is_whole(self) -> bool:
        return all(buffer.before is not None for buffer in self._buffers.values())

    @property
    def copied(self) -> int:
        return sum(buffer.before.nbytes for buffer in self._buffers.values() if buffer.before is not None)

    def view(self, argument: Any) -> str:
        """Python text for `argument`, over the buffers' names."""
        tensor = _unwrapped(argument)
        buffer = self._buffer_of(tensor)
        start = tensor.storage_offset() * tensor.element_size()
        if tensor.dtype == buffer.like.dtype:
            text = buffer.name + _from(tensor.storage_offset())
        else:
            end = buffer.like.nbytes - (buffer.like.nbytes - start) % tensor.element_size()
            text = f"{buffer.name}.view(torch.uint8)[{start}:{end}].view({tensor.dtype})"
        if tensor is argument:
            return text
        dtype = str(argument.dtype).rpartition(".")[2].replace("fp", "float").replace("bf16", "bfloat16")
        return f"triton.reinterpret({text}, {'torch' if isinstance(argument.dtype, torch.dtype) else 'tl'}.{dtype})"

    def describe(self, argument: Any) -> dict[str, Any]:
        tensor = _unwrapped(argument)
        return {
            "dtype": _dtype_name(tensor),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "buffer": self._buffer_of(tensor).name,
            "offset": tensor.storage_offset(),
        }

    def save(self, folder: str) -> list[dict[str, Any]]:
        """Touches only host memory, so it works after a fault. Tables come last, after what they point to."""
        described = []
        for buffer in sorted(self._buffers.values(), key=lambda buffer: buffer.table is not None):
            facts = {"name": buffer.name, "dtype": _dtype_name(buffer.like), "count": buffer.like.numel()}
            if buffer.table is not None:
                facts["table"] = buffer.table
            elif buffer.before is not None and buffer.before.view(torch.uint8).count_nonzero():  # else zeros will do
                facts["summary"] = _summary(buffer.before)
                os.symlink(self._write(buffer.before, os.path.dirname(folder)), f"{folder}/{buffer.name}.bin")
            described.append(facts)
        return described

    def _write(self, tensor: Any, folder: str) -> str:
        """Named by its contents, since an autotuner launches each config on the same tensors."""
        contents = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        path = os.path.join(folder, hashlib.sha256(contents).hexdigest())
        if not os.path.exists(path):
            with open(f"{path}.{os.getpid()}", "wb") as file:
                self.written += file.write(contents)
            os.rename(file.name, path)
        return path

    def _buffer_of(self, tensor: Any) -> _Buffer:
        key = tensor.untyped_storage().data_ptr()
        if key not in self._buffers:
            self._buffers[key] = _Buffer(f"b{len(self._buffers)}", tensor, _COPY_LIMIT - self.copied, self._in_graph)
        return self._buffers[key]

    def _follow_addresses(self, buffer: _Buffer) -> None:
        """A grouped kernel gets its matrices as a tensor of addresses, which mean nothing in another process."""
        if buffer.before is None or _dtype_name(buffer.like) not in ("int64", "uint64"):
            return
        values = buffer.before.view(torch.int64).tolist() if buffer.before.numel() <= _TABLE_LIMIT else []
        if not any(values) or not all(value in _ADDRESSES for value in values if value):
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some objects complain when they are looked at
            alive = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
        alive = [each for each in alive if each.device == buffer.device and each.layout == torch.strided]
        owners = [next((each for each in alive if _holds(each, value)), None) for value in values]
        if all(owner is not None or not value for owner, value in zip(owners, values)):
            buffer.table = [self._place(owner, value) if value else "None" for owner, value in zip(owners, values)]

    def _place(self, owner: Any, address: int) -> str:
        buffer = self._buffer_of(owner)
        index, rest = divmod(address - buffer.address, buffer.like.element_size())
        return f"{buffer.name}.view(torch.uint8)[{address - buffer.address}:]" if rest else buffer.name + _from(index)


def _holds(tensor: Any, address: int) -> bool:
    storage = tensor.untyped_storage()
    return bool(0 <= address - storage.data_ptr() < storage.nbytes())


def _from(offset: int) -> str:
    return f"[{offset}:]" if offset else ""


def _unwrapped(tensor: Any) -> Any:
    """`triton.reinterpret` wraps a tensor."""
    return tensor if isinstance(tensor, torch.Tensor) else tensor.base


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def _summary(tensor: Any) -> dict[str, float]:
    """Enough to choose a pattern that resembles the contents."""
    values = tensor[:: -(-tensor.numel() // _SAMPLED) | 1].double()
    values = values[values.isfinite()]
    if not values.numel():
        return {"low": 0, "high": 0, "mean": 0, "spread": 0}
    facts = {"low": values.min(), "high": values.max(), "mean": values.mean(), "spread": values.std(correction=0)}
    return {name: value.item() for name, value in facts.items()}
