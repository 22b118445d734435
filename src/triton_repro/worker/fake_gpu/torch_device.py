"""Makes `torch.cuda`, or `torch.xpu`, describe a device that isn't there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from ..shared.origins import module_of, package_of
from .for_triton import threads_per_processor

if TYPE_CHECKING:
    from ..protocol.common import DeviceSpec, TargetSpec

_DOES_NOTHING = """
    _lazy_init init set_device synchronize empty_cache ipc_collect manual_seed manual_seed_all set_stream
    reset_peak_memory_stats reset_max_memory_allocated set_per_process_memory_fraction set_rng_state
    graph_pool_handle
""".split()  # noqa: SIM905
_RETURNS_ZERO = """
    current_device _exchange_device _maybe_exchange_device
    memory_allocated max_memory_allocated memory_reserved max_memory_reserved
""".split()  # noqa: SIM905
# The parts of torch that generate code for the device, and never call its driver.
_COMPILERS = ("torch._dynamo", "torch._inductor", "torch.utils._triton")


def describe_device(module: Any, target: TargetSpec, device: DeviceSpec) -> None:
    """Replace the functions and classes of `module`, which is `torch.cuda` or its like."""
    properties = _properties(target, device)
    answers = {
        **dict.fromkeys(_DOES_NOTHING),
        **dict.fromkeys(_RETURNS_ZERO, 0),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Inert()),
        "get_device_name": device["name"],
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "mem_get_info": (properties.total_memory, properties.total_memory),
        "is_bf16_supported": properties.major >= 8,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "is_current_stream_capturing": False,
    }
    for name, answer in answers.items():
        setattr(module, name, always(answer))
    for name, answer in {"is_available": True, "device_count": 1}.items():
        setattr(module, name, for_outsiders(always(answer), getattr(module, name), also=_COMPILERS))
    for name in ("Stream", "Event", "device", "CUDAGraph", "graph"):
        setattr(module, name, type(name, (_Inert,), {}))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, always(None))
    if target["backend"] == "hip":
        torch.version.hip = torch.version.hip or "6.4.0"


def always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def for_outsiders(pretended: Callable[..., Any], real: Callable[..., Any], also: tuple[str, ...] = ()) -> Any:
    """Return a function that is `real` for torch's own modules, but for those in `also`, and otherwise `pretended`."""

    def choose(*args: Any, **keywords: Any) -> Any:
        caller = module_of(sys._getframe(1))
        if package_of(caller) == "torch" and not caller.startswith(also):
            return real(*args, **keywords)
        return pretended(*args, **keywords)

    return choose


def _properties(target: TargetSpec, device: DeviceSpec) -> SimpleNamespace:
    major, minor = device["capability"]
    return SimpleNamespace(
        name=device["name"],
        major=major,
        minor=minor,
        total_memory=device["memory_gib"] << 30,
        multi_processor_count=device["processors"],
        gpu_subslice_count=device["processors"],
        gpu_eu_count=device["processors"] * 8,
        warp_size=target["warp_size"],
        max_threads_per_block=device["max_threads"],
        max_threads_per_multi_processor=threads_per_processor(device),
        regs_per_multiprocessor=65536,
        shared_memory_per_block=min(48 * 1024, device["shared_memory"]),
        shared_memory_per_block_optin=device["shared_memory"],
        shared_memory_per_multiprocessor=device["shared_memory"] + 1024,
        L2_cache_size=40 << 20,
        gcnArchName=target["name"].partition(":")[2],
    )


class _Inert:
    """A stream, event, graph or context manager that does nothing."""

    cuda_stream = sycl_queue = 0

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __exit__ = _do_nothing
    record = synchronize = wait = wait_event = wait_stream = record_event = _do_nothing
    replay = reset = pool = capture_begin = capture_end = _do_nothing

    def __enter__(self) -> _Inert:
        return self

    def elapsed_time(self, *_: Any) -> float:
        return 1.0

    def query(self) -> bool:
        return True
