"""The memory behind a launch's arguments, as it was before the launch."""

from __future__ import annotations

import ctypes
import dataclasses
import gc
import hashlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from ..protocol.records import BufferRecord, TensorLayout, ValueSummary

_COPY_LIMIT = 4 << 30  # bytes for one launch; a buffer past it is known only by its size
_TABLE_LIMIT = 1 << 12  # elements; a longer tensor is not taken for a table of addresses
_ADDRESSES = range(1 << 40, 1 << 48)  # where drivers put a GPU's memory
_SAMPLED = 1 << 20  # elements for a summary


def tensors_in(value: Any) -> Iterator[Any]:
    """Yield the tensors in an argument, in the order in which standalone/arguments.py writes them."""
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
    elif hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        yield value
    elif dataclasses.is_dataclass(value) and hasattr(value, "block_shape"):
        yield from tensors_in(tuple(vars(value).values()))


class _Buffer:
    """A whole allocation, since a kernel may reach past the view that it is given."""

    def __init__(self, name: str, tensor: Any, room: int, *, in_graph: bool) -> None:
        storage = tensor.untyped_storage()
        raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        keeps_its_dtype = storage.nbytes() % tensor.element_size() == 0 and not tensor.is_complex()
        self.name = name
        self.address = storage.data_ptr()
        live = raw.view(tensor.dtype) if keeps_its_dtype and raw.numel() else raw
        self.like = torch.empty_like(live, device="meta")  # the program may free the real one
        self.device = live.device
        self.before = None  # its contents, if there was room for them
        if storage.nbytes() <= room:  # in a graph, each replay copies anew
            self.before = torch.empty(live.shape, dtype=live.dtype, device="cpu", pin_memory=in_graph)
            self.before.copy_(live, non_blocking=in_graph)
        self.table: list[str] | None = None  # what its elements point to, if they are addresses


class Snapshot:
    def __init__(self, arguments: list[Any], *, in_graph: bool) -> None:
        self._in_graph = in_graph
        self.bytes_written = 0
        self._buffers: dict[int, _Buffer] = {}  # by address
        for tensor in tensors_in(tuple(arguments)):
            self._buffer_of(unwrapped(tensor))
        if not in_graph:  # there, nothing is copied until a replay
            for buffer in list(self._buffers.values()):
                self._follow_addresses(buffer)

    @property
    def is_whole(self) -> bool:
        return all(buffer.before is not None for buffer in self._buffers.values())

    @property
    def bytes_copied(self) -> int:
        return sum(buffer.before.nbytes for buffer in self._buffers.values() if buffer.before is not None)

    def view(self, argument: Any) -> str:
        """Return Python text for `argument`, over the buffers' names."""
        tensor = unwrapped(argument)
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
        module = "torch" if isinstance(argument.dtype, torch.dtype) else "tl"
        return f"triton.reinterpret({text}, {module}.{dtype})"

    def layout(self, parameter: str, argument: Any) -> TensorLayout:
        tensor = unwrapped(argument)
        return {
            "argument": parameter,
            "dtype": _dtype_name(tensor),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "buffer": self._buffer_of(tensor).name,
            "offset": tensor.storage_offset(),
        }

    def save(self, folder: str) -> list[BufferRecord]:
        """Write the buffers' contents into `folder`, and describe them. Tables come last, after what they point to.

        It touches only host memory, so it works after a fault.
        """
        described = []
        for buffer in sorted(self._buffers.values(), key=lambda buffer: buffer.table is not None):
            facts: BufferRecord = {"name": buffer.name, "dtype": _dtype_name(buffer.like), "count": buffer.like.numel()}
            if buffer.table is not None:
                facts["table"] = buffer.table
            elif buffer.before is not None and buffer.before.view(torch.uint8).count_nonzero():  # else zeros will do
                facts["summary"] = _summary(buffer.before)
                os.symlink(self._write(buffer.before, os.path.dirname(folder)), f"{folder}/{buffer.name}.bin")
            described.append(facts)
        return described

    def _write(self, tensor: Any, folder: str) -> str:
        """Write a file that is named by its contents, since an autotuner launches each config on the same tensors."""
        contents = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        path = os.path.join(folder, hashlib.sha256(contents).hexdigest())
        if not os.path.exists(path):
            with open(f"{path}.{os.getpid()}", "wb") as file:
                self.bytes_written += file.write(contents)
            os.rename(file.name, path)
        return path

    def _buffer_of(self, tensor: Any) -> _Buffer:
        key = tensor.untyped_storage().data_ptr()
        if key not in self._buffers:
            room = _COPY_LIMIT - self.bytes_copied
            self._buffers[key] = _Buffer(f"b{len(self._buffers)}", tensor, room, in_graph=self._in_graph)
        return self._buffers[key]

    def _follow_addresses(self, buffer: _Buffer) -> None:
        """Make a buffer a table if it holds only addresses of live tensors.

        A grouped kernel gets its matrices that way, and the numbers mean nothing in another process.
        """
        addresses = _addresses_in(buffer)
        if not addresses:
            return
        alive = _live_tensors(buffer.device)
        owners = [next((tensor for tensor in alive if _holds(tensor, address)), None) for address in addresses]
        pairs = list(zip(owners, addresses))
        if all(owner is not None for owner, address in pairs if address):
            buffer.table = [self._place(owner, address) if address else "None" for owner, address in pairs]

    def _place(self, owner: Any, address: int) -> str:
        """Return Python text for a tensor that starts at `address`."""
        buffer = self._buffer_of(owner)
        offset = address - buffer.address
        index, rest = divmod(offset, buffer.like.element_size())
        return f"{buffer.name}.view(torch.uint8)[{offset}:]" if rest else buffer.name + _from(index)


def _addresses_in(buffer: _Buffer) -> list[int]:
    """Return a buffer's elements if they look like addresses, of which some may be null. Otherwise return none."""
    if buffer.before is None or _dtype_name(buffer.like) not in ("int64", "uint64"):
        return []
    if buffer.before.numel() > _TABLE_LIMIT:
        return []
    values: list[int] = buffer.before.view(torch.int64).tolist()
    return values if any(values) and all(value in _ADDRESSES for value in values if value) else []


def _live_tensors(device: Any) -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some objects complain when they are looked at
        tensors = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
    return [each for each in tensors if each.device == device and each.layout == torch.strided]


def _holds(tensor: Any, address: int) -> bool:
    storage = tensor.untyped_storage()
    return bool(0 <= address - storage.data_ptr() < storage.nbytes())


def _from(offset: int) -> str:
    return f"[{offset}:]" if offset else ""


def unwrapped(tensor: Any) -> Any:
    """Return the real tensor, which `triton.reinterpret` may have wrapped."""
    return tensor if isinstance(tensor, torch.Tensor) else tensor.base


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def _summary(tensor: Any) -> ValueSummary:
    """Return enough to choose a pattern that resembles the contents."""
    step = math.ceil(tensor.numel() / _SAMPLED) | 1  # an odd step does not stay in one column
    values = tensor[::step].double()
    values = values[values.isfinite()]
    if not values.numel():
        return {"low": 0, "high": 0, "mean": 0, "spread": 0}
    return {
        "low": values.min().item(),
        "high": values.max().item(),
        "mean": values.mean().item(),
        "spread": values.std(correction=0).item(),
    }
