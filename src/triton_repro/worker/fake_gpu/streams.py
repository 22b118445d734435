"""Streams, events and graphs for the device. All work is done at once, so none of them has anything to wait for."""

from __future__ import annotations

import abc
import itertools
import sys
import threading
from typing import Any

import torch

from .memory import DEVICE
from .native import DEVICE_TYPES

_ids = itertools.count(1)


def _do_nothing(*_: Any, **__: Any) -> None:
    return None


class Stream(torch.Stream):  # type: ignore[misc]
    priority = 0

    def __new__(cls, *_: Any, stream_id: int | None = None, **__: Any) -> Any:
        number = next(_ids) if stream_id is None else stream_id
        return super().__new__(cls, stream_id=number, device_index=0, device_type=DEVICE_TYPES[DEVICE.type])

    def __init__(self, *_: Any, **__: Any) -> None:
        self._earlier: list[tuple[int, int, int]] = []  # the streams to go back to

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    sycl_queue = native_handle = cuda_stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        self._earlier.append(current())
        set_current(self.stream_id)
        return self

    def __exit__(self, *_: object) -> None:
        set_current(self._earlier.pop()[0])

    wait_event = wait_stream = _do_nothing


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, *_: Any, **__: Any) -> Any:
        return super().__new__(cls, stream_id=stream_ptr)


class Event(torch.Event):  # type: ignore[misc]
    cuda_event = sycl_event = 0

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return super().__new__(cls, DEVICE)

    def elapsed_time(self, end_event: Event) -> float:
        return 1.0

    __init__ = record = wait = _do_nothing


class Graph:
    """What is captured runs once, and a replay does nothing."""

    def capture_begin(self, *_: Any, **__: Any) -> None:
        _thread.is_capturing = True

    def capture_end(self) -> None:
        _thread.is_capturing = False

    def pool(self) -> tuple[int, int]:
        return 0, 0

    __init__ = replay = reset = instantiate = register_generator_state = enable_debug_mode = debug_dump = _do_nothing


class _Thread(threading.local):
    stream_id = 0
    is_capturing = False


_thread = _Thread()


def derive_from_the_old_bases() -> None:
    """Satisfy the Dynamo of torch 2.5, which asserts that streams and events have its abstract bases."""
    for name, ours in {"_StreamBase": Stream, "_EventBase": Event}.items():
        base = getattr(sys.modules.get("torch._streambase"), name, None)
        if isinstance(base, abc.ABCMeta):
            base.register(ours)


def identity(stream_id: int) -> tuple[int, int, int]:
    """Return a stream as torch's C++ side gives it."""
    return stream_id, 0, DEVICE_TYPES[DEVICE.type]


def current(*_: Any) -> tuple[int, int, int]:
    return identity(_thread.stream_id)


def set_current(stream_id: int, **_: Any) -> None:
    _thread.stream_id = stream_id


def is_capturing() -> bool:
    return _thread.is_capturing
