"""Makes `torch.cuda`, or `torch.xpu`, describe a device that isn't there.

torch's Python code stays as it is. Only the functions of `torch._C` through which it calls the driver are replaced.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from ..shared import settings
from . import memory, streams
from .for_triton import CLOCK_KHZ, MEMORY_BUS_BITS, REGISTERS, threads_per_processor
from .memory import DEVICE

if TYPE_CHECKING:
    from ..protocol.common import DeviceSpec, TargetSpec

# For a torch that was not built for the target.
_CUDA_VERSION = "12.8"
_HIP_VERSION = "6.4.0"
_XPU_VERSION = "20250101"
_SENSORS = ("utilization", "memory_usage", "device_memory_used", "temperature", "power_draw")  # they ask NVML


class Properties(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]


def install() -> None:
    target = settings.fake_target()
    package = getattr(torch, DEVICE.type)
    modules = [module for name, module in sys.modules.items() if f"{name}.".startswith(f"{package.__name__}.")]
    properties = _properties(target, settings.fake_device())
    _replace_the_driver(modules, properties)
    _replace_in([*modules, torch._C], _replacements(properties))
    streams.derive_from_the_old_bases()
    package._initialized = True
    package._get_device_properties = always(properties)
    package.cudart = always(_runtime(properties))
    torch.backends.cudnn.is_acceptable = always(answer=False)
    _set_versions(target["backend"])


def always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def _replace_the_driver(modules: list[ModuleType], properties: Properties) -> None:
    """Replace each function of the driver that these modules name. One that has no answer here does nothing."""
    prefix = f"_{DEVICE.type}_"
    for name in {name for module in modules for name in _names_used_in(module) if name.startswith(prefix)}:
        if not isinstance(getattr(torch._C, name, None), type):
            setattr(torch._C, name, always(None))
    total = properties.total_memory
    answers = {
        **dict.fromkeys(("getDevice", "exchangeDevice", "maybeExchangeDevice", "get_sync_debug_mode"), always(0)),
        "getDeviceCount": always(1),
        "getArchFlags": always(properties.gcnArchName or f"sm_{properties.major}{properties.minor}"),
        "getCurrentStream": streams.current,
        "getCurrentRawStream": lambda _: streams.current()[0],
        "getDefaultStream": always(streams.identity(0)),
        "getStreamFromExternal": lambda address, _: streams.identity(address),
        "setStream": streams.set_current,
        "getAllocatorBackend": always("native"),
        "getMemoryFraction": always(1.0),
        "getMemoryInfo": always((total, total)),
        "memoryStats": _memory_statistics,
        "hostMemoryStats": always({}),
        "memorySnapshot": always({"segments": [], "device_traces": []}),
        "clearCublasWorkspaces": always(None),
    }
    for name, answer in answers.items():
        setattr(torch._C, prefix + name, answer)
    # The rest of `torch.accelerator` goes through the guard in native.py.
    for name in ("emptyCache", "emptyHostCache", "resetAccumulatedStats", "resetPeakStats", "setAllocatorSettings"):
        setattr(torch._C, f"_accelerator_{name}", always(None))
    torch._C._accelerator_isAllocatorInitialized = always(answer=True)
    torch._C._accelerator_getDeviceStats = _memory_statistics
    torch._C._accelerator_getMemoryInfo = answers["getMemoryInfo"]
    torch._C._accelerator_getStream = lambda _: streams.Stream(stream_id=streams.current()[0])
    torch._C._accelerator_setStream = lambda stream: streams.set_current(stream.stream_id)
    torch._C._host_emptyCache = torch._C._set_cached_tensors_enabled = always(None)
    vars(torch._C).setdefault("_cuda_CUDAAllocator_AllocatorState", _Inert)  # Inductor imports it


def _replacements(properties: Properties) -> dict[str, Any]:
    """Return what replaces the names that torch's modules took from `torch._C` as they were imported."""
    kind = DEVICE.type
    return {
        "Stream": streams.Stream,
        "ExternalStream": streams.ExternalStream,
        "Event": streams.Event,
        f"{kind.upper()}Graph": streams.Graph,
        f"_{kind}_isCurrentStreamCapturing": streams.is_capturing,
        f"_{kind.title()}DeviceProperties": Properties,
        "_graph_pool_handle": always((0, 0)),
        "_exchange_device": always(0),
        "_maybe_exchange_device": always(0),
        "_is_in_bad_fork": always(answer=False),
        "device_count": always(1),
        "_nvtx": _Inert(),
        "clock_rate": always(properties.clock_rate // 1000),
        **{name: always(0) for name in _SENSORS},
    }


def _replace_in(modules: list[ModuleType], replacements: dict[str, Any]) -> None:
    for module in modules:
        for name in vars(module).keys() & replacements.keys():
            if module is not torch._C or name.startswith("_"):  # its Stream and Event are for any device
                setattr(module, name, replacements[name])


def _names_used_in(owner: Any) -> Iterator[str]:
    """Yield the globals and attributes that the functions of a module, and of its classes, name."""
    for value in vars(owner).values():
        function = getattr(value, "__wrapped__", value) if isinstance(value, FunctionType) else value
        if isinstance(function, FunctionType):
            yield from _names_in(function.__code__)
        elif isinstance(owner, ModuleType) and isinstance(value, type) and value.__module__ == owner.__name__:
            yield from _names_used_in(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _memory_statistics(_: int) -> dict[str, Any]:
    used = sum(each.size for each in list(memory.by_address.values()))
    figures = {"all": {"current": used, "peak": used, "allocated": used, "freed": 0}}
    return dict.fromkeys(("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"), figures)


def _runtime(properties: Properties) -> _Inert:
    runtime = _Inert()
    total = properties.total_memory
    vars(runtime).update(cudaMemGetInfo=always((total, total)), cudaError=SimpleNamespace(success=0))
    vars(sys.modules["torch.cuda"])["_cudart"] = runtime
    vars(sys.modules["torch.cuda.profiler"])["cudart"] = always(runtime)
    return runtime


def _set_versions(backend: str) -> None:
    """Set the version of the target's toolkit, and of no other. Libraries tell the vendor by these."""
    version = torch.version
    version.xpu = (getattr(version, "xpu", None) or _XPU_VERSION) if backend == "xpu" else None
    version.hip = (version.hip or _HIP_VERSION) if backend == "hip" else None
    version.cuda = (version.cuda or _CUDA_VERSION) if backend not in ("hip", "xpu") else None
    if hasattr(version, "rocm"):
        version.rocm = version.hip and (version.rocm or _HIP_VERSION)
    torch._C._has_cuda = DEVICE.type == "cuda"
    torch._C._has_xpu = DEVICE.type == "xpu"
    other = torch.xpu if DEVICE.type == "cuda" else torch.cuda
    other._is_compiled = other.is_available = always(answer=False)


def _properties(target: TargetSpec, device: DeviceSpec) -> Properties:
    major, minor = device["capability"]
    properties = Properties(
        name=device["name"],
        major=major,
        minor=minor,
        uuid=uuid.UUID(int=0),
        total_memory=device["memory_gib"] << 30,
        multi_processor_count=device["processors"],
        warp_size=target["warp_size"],
        max_threads_per_block=device["max_threads"],
        max_threads_per_multi_processor=threads_per_processor(device),
        regs_per_multiprocessor=REGISTERS,
        shared_memory_per_block=min(48 * 1024, device["shared_memory"]),
        shared_memory_per_block_optin=device["shared_memory"],
        shared_memory_per_multiprocessor=device["shared_memory"] + 1024,
        L2_cache_size=40 << 20,
        clock_rate=CLOCK_KHZ,
        memory_clock_rate=CLOCK_KHZ,
        memory_bus_width=MEMORY_BUS_BITS,
        gcnArchName=target["name"].partition(":")[2] if target["backend"] == "hip" else "",
        **dict.fromkeys(("is_integrated", "is_multi_gpu_board", "pci_bus_id", "pci_device_id", "pci_domain_id"), 0),
    )
    if target["backend"] == "xpu":
        vars(properties).update(_intel_properties(device))
    return properties


def _intel_properties(device: DeviceSpec) -> dict[str, Any]:
    units = device["processors"] * 8
    return {
        "vendor": "Intel(R) Corporation",
        "platform_name": "Intel(R) oneAPI Unified Runtime over Level-Zero",
        "type": "gpu",
        "version": "{}.{}".format(*device["capability"]),
        "driver_version": "1.6",
        "gpu_subslice_count": device["processors"],
        "gpu_eu_count": units,
        "max_compute_units": units,
        "max_work_group_size": device["max_threads"],
        "max_num_sub_groups": 64,
        "sub_group_sizes": [16, 32],
        "local_mem_size": device["shared_memory"],
        **dict.fromkeys(("has_fp16", "has_fp64", "has_atomic64", "has_bfloat16_conversions"), True),
    }


class _Inert:
    """A library of the vendor's, in which every call succeeds."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return always(0)
