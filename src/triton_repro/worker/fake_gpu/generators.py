"""Random generators for the device. As on a GPU, the state is a seed and an offset, which kernels may be handed."""

from __future__ import annotations

import os
import struct
import weakref
from typing import Any

import torch

from .memory import DEVICE

_STATE = struct.Struct("QQ")
_MASK = (1 << 64) - 1
_OFFSET_STEP = 4
_RealGenerator = torch.Generator
# A generator that has passed through torch's C++ side comes back as a new object of the base class.
_by_address: weakref.WeakValueDictionary[int, DeviceGenerator] = weakref.WeakValueDictionary()


class DeviceGenerator(_RealGenerator):  # type: ignore[misc,valid-type]
    device = DEVICE
    _seed = 67280421310721  # torch's default
    _offset = 0

    def __init__(self) -> None:
        _by_address[self._cdata] = self

    def manual_seed(self, seed: int) -> DeviceGenerator:
        self._seed = int(seed) & _MASK
        self._offset = 0
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(6), "little")).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> DeviceGenerator:
        self._offset = int(offset) & _MASK
        return self

    def get_state(self) -> Any:
        return torch.frombuffer(bytearray(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, state: Any) -> DeviceGenerator:
        with torch._C._DisableTorchDispatch():
            self._seed, self._offset = _STATE.unpack(bytes(state.tolist()))
        return self

    def clone_state(self) -> DeviceGenerator:
        return DeviceGenerator().set_state(self.get_state())

    def graphsafe_get_state(self) -> DeviceGenerator:
        return self.clone_state()

    def graphsafe_set_state(self, other: DeviceGenerator) -> DeviceGenerator:
        return self.set_state(other.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.Generator, (self.device,), self.get_state()

    __setstate__ = set_state


default = DeviceGenerator()


class _EitherKind(type):
    """Makes `torch.Generator` give, and stand for, the generators of both the CPU and the device."""

    def __call__(cls, device: Any = "cpu") -> Any:
        return DeviceGenerator() if torch.device(device).type == DEVICE.type else _RealGenerator(device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _RealGenerator)


class _GeneratorType(_EitherKind, type(_RealGenerator)):  # type: ignore[misc]
    pass


def install() -> None:
    torch.Generator = _GeneratorType("Generator", (_RealGenerator,), {"__module__": "torch"})
    getattr(torch, DEVICE.type).default_generators = (default,)


def for_one_call(generator: Any) -> Any:
    """Return a CPU generator that follows from the state of the device's, and advance that."""
    generator = default if generator is None else _by_address.get(generator._cdata)
    if generator is None:
        raise RuntimeError(f"Expected a '{DEVICE.type}' device type for generator but found 'cpu'")
    offset = generator.get_offset()
    generator.set_offset(offset + _OFFSET_STEP)
    return _RealGenerator().manual_seed(hash((generator.initial_seed(), offset)) & _MASK)
